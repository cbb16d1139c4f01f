package execution

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/retry"
)

// Larger attachments reach the agent as a link to a file.
const (
	embeddedImage = 5 << 20
	embeddedText  = 256 << 10
)

// imageTypes are those that the models take.
var imageTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp"}

// compose turns a message into what the agent is sent.
func (e *environment) compose(ctx context.Context, m contracts.Message) ([]acp.ContentBlock, error) {
	var content []acp.ContentBlock
	if m.Text != "" {
		content = append(content, acp.TextBlock(m.Text))
	}
	for _, a := range m.Attachments {
		block, err := e.attach(ctx, a)
		if err != nil {
			return nil, fmt.Errorf("attachment %s could not be fetched: %w", cmp.Or(a.Name, a.Object), err)
		}
		content = append(content, block)
	}
	return e.afterTranscript(content...), nil
}

func (e *environment) afterTranscript(content ...acp.ContentBlock) []acp.ContentBlock {
	if e.transcript != "" {
		content, e.transcript = slices.Insert(content, 0, acp.TextBlock(e.transcript)), ""
	}
	return content
}

func (e *environment) attach(ctx context.Context, a contracts.Attachment) (acp.ContentBlock, error) {
	data, err := e.fetch(ctx, a.Object)
	if err != nil {
		return acp.ContentBlock{}, err
	}
	name := filepath.Base(cmp.Or(a.Name, a.Object))
	if name = contracts.Abridge(name, 200); !filepath.IsLocal(name) || name == "." {
		name = "attachment"
	}
	mediaType, _, _ := strings.Cut(cmp.Or(a.MediaType, mime.TypeByExtension(filepath.Ext(name)), http.DetectContentType(data)), ";")
	accepts := e.agent.Accepts()
	if accepts.Image && slices.Contains(imageTypes, mediaType) && len(data) <= embeddedImage {
		return acp.ImageBlock(base64.StdEncoding.EncodeToString(data), mediaType), nil
	}

	path, err := e.keep(name, data)
	if err != nil {
		return acp.ContentBlock{}, err
	}
	uri := (&url.URL{Scheme: "file", Path: path}).String()
	if accepts.EmbeddedContext && len(data) <= embeddedText && utf8.Valid(data) {
		return acp.ResourceBlock(acp.EmbeddedResourceResource{
			TextResourceContents: &acp.TextResourceContents{Uri: uri, MimeType: &mediaType, Text: string(data)},
		}), nil
	}
	link := acp.ResourceLinkBlock(name, uri)
	link.ResourceLink.MimeType = &mediaType
	return link, nil
}

// keep writes a file for the agent to read.
func (e *environment) keep(name string, data []byte) (path string, err error) {
	path = filepath.Join(e.traces().attachments(e.seat.Child), copyName(sha256.Sum256(data), e.epoch), name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600)); err != nil {
		_ = os.Remove(path) // The part that was written would keep a full disk full.
		return path, err
	}
	return path, e.node.user.Show(path, filepath.Dir(path))
}

func (e *environment) fetch(ctx context.Context, object string) (data []byte, err error) {
	ctx, cancel := awake.WithTimeout(ctx, e.node.config.StartTimeout)
	defer cancel()
	err = retry.Do(ctx, e.log, "fetch an attachment", func() error {
		r, err := blob.Open(ctx, e.node.bus.JS, e.seat.Project, object)
		if errors.Is(err, blob.ErrNotFound) {
			return retry.Permanent(errors.New("it is no longer in the object store: remove the message, and send it again"))
		}
		if err != nil {
			return err
		}
		defer r.Close()
		// The object may have been replaced since dispatch checked its size.
		if data, err = io.ReadAll(io.LimitReader(r, contracts.MaxAttachment+1)); len(data) > contracts.MaxAttachment {
			return retry.Permanent(fmt.Errorf("it is larger than %d MiB", contracts.MaxAttachment>>20))
		}
		return err
	})
	return data, err
}
