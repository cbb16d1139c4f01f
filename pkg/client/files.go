package client

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/blob"
)

const readingObjects = jetstream.DefaultAPIPrefix + "STREAM.MSG.GET.OBJ_"

// Attach uploads a file or an image, for a message to the thread, which need not exist
// yet. It is removed if no message names it within 24 hours.
func (c *Client) Attach(ctx context.Context, thread, name string, content io.Reader) (_ contracts.Attachment, err error) {
	ref, err := c.ref(thread)
	if err != nil {
		return contracts.Attachment{}, err
	}
	// If dispatch cannot say, the upload goes ahead, and is swept if it must be.
	_, err = c.Get(ctx, thread)
	if no, refused := errors.AsType[*contracts.Refusal](err); refused && no.Code == contracts.CodeDeleted {
		return contracts.Attachment{}, no
	}
	data, err := io.ReadAll(io.LimitReader(content, contracts.MaxAttachment+1))
	if err != nil {
		return contracts.Attachment{}, fmt.Errorf("read %s: %w", name, err)
	}
	if len(data) > contracts.MaxAttachment {
		return contracts.Attachment{}, contracts.Refuse(contracts.CodeTooLarge,
			"%s is larger than %d MiB: put it in the workspace instead", name, contracts.MaxAttachment>>20)
	}
	ctx, explain := c.refusals.guard(ctx, "$O.", readingObjects, jetstream.DefaultAPIPrefix+"STREAM.INFO.", contracts.APISubject(ref, contracts.VerbStore))
	defer explain(&err)
	stored, err := blob.Offer(ctx, c.js, ref, data, c.admission(ctx))
	return contracts.Attachment{Object: stored.Object, Name: name}, err
}

// Open reads an attachment, or an input or output that was stored aside.
func (c *Client) Open(ctx context.Context, object string) (_ io.ReadCloser, err error) {
	// The reader outlives this call, and so cannot have the guard's context.
	guarded, explain := c.refusals.guard(ctx, readingObjects)
	defer explain(&err)
	found, err := blob.Find(guarded, c.js, c.project, object)
	if errors.Is(err, blob.ErrNotFound) {
		return nil, contracts.Refuse(contracts.CodeNotFound, "project %s has no object %q", c.project, object)
	}
	if err != nil {
		return nil, err
	}
	return found.Open(ctx), nil
}
