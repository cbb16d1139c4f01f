// Package blob keeps a project's attachments, large outputs and checkpoints in its object store.
// Reads and writes outlast a short absence of NATS, so callers need not repeat them.
package blob

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
)

// ErrNotFound is returned for an object that the project does not have.
var ErrNotFound = jetstream.ErrObjectNotFound

// ErrChanged is returned by a read that finds a part of its object gone.
var ErrChanged = errors.New("was removed or replaced while it was read")

// Put stores data for a thread. The object's name follows from the content, so
// storing it again changes nothing.
func Put(ctx context.Context, js jetstream.JetStream, ref contracts.Ref, data []byte) (contracts.Blob, error) {
	return PutIf(ctx, js, ref, data, func(int) error { return nil })
}

// PutIf is Put for as long as admit, which is told how many bytes are left, has no objection.
func PutIf(ctx context.Context, js jetstream.JetStream, ref contracts.Ref, data []byte, admit func(left int) error) (contracts.Blob, error) {
	blob := contracts.Blob{Object: fmt.Sprintf("%s/%x", ref.Thread, sha256.Sum256(data)), Size: len(data)}
	_, err := Size(ctx, js, ref.Project, blob.Object)
	if errors.Is(err, ErrNotFound) {
		err = Write(ctx, js, ref, blob.Object, &admitted{content: bytes.NewReader(data), admit: admit})
	}
	return blob, err
}

// List names a project's objects.
func List(ctx context.Context, js jetstream.JetStream, project string) (names []string, err error) {
	b := bucketOf(js, project)
	subjects, err := b.Subjects(ctx, b.stream(), b.descriptions()+">")
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, nil
	}
	for _, subject := range subjects {
		if name, err := base64.URLEncoding.DecodeString(strings.TrimPrefix(subject, b.descriptions())); err == nil {
			names = append(names, string(name))
		}
	}
	return names, err
}
