package uplink

import (
	"context"
	"errors"
	"io"
	"log/slog"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/checkpoint"
)

// Store is a family's part of the object store, for as long as that has room.
type Store struct {
	blob.Checkpoints
	Gauge *bus.Gauge
	Log   *slog.Logger
}

// Offer stores a large output. It returns nil if the store has no room for it, or will not
// take it. The run then goes on with what fits the journal.
func (s Store) Offer(ctx context.Context, data []byte) *contracts.Blob {
	after := s.Gauge.Usage()
	after.Used += int64(len(data))
	if after.Past(bus.ReserveMark) {
		return nil
	}
	stored, err := blob.Put(ctx, s.JS, s.Ref, data)
	if err != nil {
		s.Log.Warn("a large output could not be stored", "error", err)
		return nil
	}
	return &stored
}

// Put stores a checkpoint, and fails as soon as that would leave no room for new work.
func (s Store) Put(ctx context.Context, commit string, bundle io.Reader) error {
	return s.Checkpoints.Put(ctx, commit, &metered{bundle, s.Gauge, s.Gauge.Usage()})
}

// Sessions returns the store of the family's saved sessions, which fails as Put does.
func (s Store) Sessions() checkpoint.Store { return sessions{blob.Sessions(s.Checkpoints), s.Gauge} }

type sessions struct {
	blob.Sessions
	gauge *bus.Gauge
}

func (s sessions) Put(ctx context.Context, id string, content io.Reader) error {
	return s.Sessions.Put(ctx, id, &metered{content, s.gauge, s.gauge.Usage()})
}

type metered struct {
	io.Reader
	// gauge lags, but sees the other writers. usage is as it was at the start, with what has been read since.
	gauge *bus.Gauge
	usage bus.Usage
}

func (m *metered) Read(p []byte) (int, error) {
	n, err := m.Reader.Read(p)
	m.usage.Used += int64(n)
	if m.usage.Past(bus.WorkMark) || m.gauge.Usage().Past(bus.WorkMark) {
		return 0, errors.New("the store is nearly full: delete threads, or give NATS more room")
	}
	return n, err
}
