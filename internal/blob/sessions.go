package blob

import (
	"context"
	"io"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
)

// Sessions is the checkpoint.Store of a family's saved sessions.
type Sessions struct {
	JS  jetstream.JetStream
	Ref contracts.Ref
}

// Open reads a copy.
func (s Sessions) Open(ctx context.Context, id string) (io.ReadCloser, error) {
	return Open(ctx, s.JS, s.Ref.Project, contracts.SessionObject(s.Ref.Thread, id))
}

// Has is [Copies.Holds], as only a fork asks.
func (s Sessions) Has(ctx context.Context, id string) (bool, error) {
	return Copies{Checkpoints(s)}.Holds(ctx, contracts.SessionObject(s.Ref.Thread, id))
}

// Put stores a copy.
func (s Sessions) Put(ctx context.Context, id string, content io.Reader) error {
	return Write(ctx, s.JS, s.Ref, contracts.SessionObject(s.Ref.Thread, id), content)
}

// Erase shreds them all, with what uploads left when they were cut off.
func (s Sessions) Erase(ctx context.Context) error {
	names, err := List(ctx, s.JS, s.Ref.Project)
	if err != nil {
		return err
	}
	all := contracts.SessionObject(s.Ref.Thread, "")
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, all) })
	return bucketOf(s.JS, s.Ref.Project).shred(ctx, objectTag(all), names...)
}
