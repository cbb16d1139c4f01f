package blob

import (
	"context"
	"errors"
	"io"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
)

// Checkpoints is a family's checkpoint.Store in the object store.
type Checkpoints struct {
	JS  jetstream.JetStream
	Ref contracts.Ref
}

// Open reads a checkpoint's bundle.
func (c Checkpoints) Open(ctx context.Context, commit string) (io.ReadCloser, error) {
	return Open(ctx, c.JS, c.Ref.Project, contracts.CheckpointObject(c.Ref.Thread, commit))
}

// Has reports whether a checkpoint is stored.
func (c Checkpoints) Has(ctx context.Context, commit string) (bool, error) {
	_, err := Size(ctx, c.JS, c.Ref.Project, contracts.CheckpointObject(c.Ref.Thread, commit))
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

// Put stores a checkpoint's bundle.
func (c Checkpoints) Put(ctx context.Context, commit string, bundle io.Reader) error {
	return Write(ctx, c.JS, c.Ref, contracts.CheckpointObject(c.Ref.Thread, commit), bundle)
}
