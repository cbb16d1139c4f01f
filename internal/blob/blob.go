// Package blob keeps a project's attachments, large outputs and checkpoints in its object store.
// Reads and writes outlast a short absence of NATS, so callers need not repeat them.
package blob

import (
	"context"
	"encoding/base64"
	"errors"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
)

// ErrNotFound is returned for an object that the project does not have.
var ErrNotFound = jetstream.ErrObjectNotFound

// ErrChanged is returned by a read that finds a part of its object gone.
var ErrChanged = errors.New("was removed or replaced while it was read")

// List names a project's objects.
func List(ctx context.Context, js jetstream.JetStream, project string) ([]string, error) {
	return bucketOf(js, project).list(ctx)
}

func (b bucket) list(ctx context.Context) (names []string, err error) {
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
