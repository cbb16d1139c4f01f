package verify

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/times"
)

// ErrNoDeployment means that the server lacks one of Belay's streams.
var ErrNoDeployment = errors.New("this NATS server does not hold a Belay deployment")

// A read is tried again for long enough to outlast the election of a leader.
const (
	readPatience = 30 * time.Second
	readPause    = 250 * time.Millisecond
)

// store reads from the streams' leaders, as a replica may be far behind.
type store struct{ bus *bus.Bus }

func (s store) last(ctx context.Context, stream, subject string) (*bus.Stored, error) {
	return patiently(ctx, func() (*bus.Stored, error) { return s.bus.Last(ctx, stream, subject) })
}

// has reports whether a stream holds a message that matches filter.
func (s store) has(ctx context.Context, stream, filter string) (bool, error) {
	first, err := s.next(ctx, stream, filter, 0)
	return first != nil, err
}

func (s store) next(ctx context.Context, stream, filter string, after uint64) (*bus.Stored, error) {
	return patiently(ctx, func() (*bus.Stored, error) { return s.bus.Next(ctx, stream, filter, after) })
}

// walk visits the messages that match filter, after a stream sequence.
func (s store) walk(ctx context.Context, stream, filter string, after uint64, visit func(*bus.Stored) error) error {
	for {
		stored, err := s.next(ctx, stream, filter, after)
		if stored == nil || err != nil {
			return err
		}
		if err := visit(stored); err != nil {
			return err
		}
		after = stored.Sequence
	}
}

// entries visits the keys of a bucket that match filter and have a value.
func (s store) entries(ctx context.Context, bucket, filter string, visit func(key string, value []byte)) error {
	prefix := "$KV." + bucket + "."
	return s.walk(ctx, "KV_"+bucket, prefix+filter, 0, func(stored *bus.Stored) error {
		if len(stored.Data) > 0 {
			visit(strings.TrimPrefix(stored.Subject, prefix), stored.Data)
		}
		return nil
	})
}

// families visits each family that has a journal, and then those that have only
// a lease or a marker.
func (s store) families(ctx context.Context, filter string, visit func(contracts.Ref)) error {
	const prefix = "belay.events."
	err := s.subjects(ctx, contracts.StreamEvents, prefix+filter, func(subject string) {
		visit(refOf(strings.TrimPrefix(subject, prefix)))
	})
	if err != nil {
		return err
	}
	// These buckets are as large as the work in progress, not as the history.
	keyed := map[contracts.Ref]bool{}
	for _, bucket := range []string{contracts.BucketLeases, contracts.BucketStops} {
		for _, keys := range []string{filter, filter + ".>"} {
			if err := s.entries(ctx, bucket, keys, func(key string, _ []byte) { keyed[refOf(key)] = true }); err != nil {
				return err
			}
		}
	}
	for ref := range keyed {
		switch known, err := s.has(ctx, contracts.StreamEvents, contracts.EventsSubject(ref)); {
		case err != nil:
			return err
		case !known:
			visit(ref)
		}
	}
	return nil
}

func refOf(key string) contracts.Ref {
	project, rest, _ := strings.Cut(key, ".")
	thread, _, _ := strings.Cut(rest, ".")
	return contracts.Ref{Project: project, Thread: thread}
}

// subjectPage is a part of a stream's subjects, which the server pages in order.
type subjectPage struct {
	Error *jetstream.APIError `json:"error"`
	Total int                 `json:"total"`
	State struct {
		Subjects map[string]uint64 `json:"subjects"`
	} `json:"state"`
}

// subjects holds one page at a time, where the client library would gather all.
func (s store) subjects(ctx context.Context, stream, filter string, visit func(string)) error {
	var latest string
	for offset := 0; ; {
		page, err := patiently(ctx, func() (subjectPage, error) { return s.page(ctx, stream, filter, offset) })
		if err != nil {
			return fmt.Errorf("list %s: %w", stream, err)
		}
		for _, subject := range slices.Sorted(maps.Keys(page.State.Subjects)) {
			// A new subject pushes one that was seen onto the next page.
			if subject > latest {
				latest = subject
				visit(subject)
			}
		}
		offset += len(page.State.Subjects)
		if offset >= page.Total || len(page.State.Subjects) == 0 {
			return nil
		}
	}
}

func (s store) page(ctx context.Context, stream, filter string, offset int) (page subjectPage, err error) {
	ctx, cancel := context.WithTimeout(ctx, times.Exchange)
	defer cancel()
	query, err := json.Marshal(map[string]any{"subjects_filter": filter, "offset": offset})
	if err != nil {
		return page, err
	}
	reply, err := s.bus.Conn.RequestWithContext(ctx, jetstream.DefaultAPIPrefix+"STREAM.INFO."+stream, query)
	if err != nil {
		return page, err
	}
	if err := json.Unmarshal(reply.Data, &page); err != nil || page.Error == nil {
		return page, err
	}
	return page, page.Error
}

func patiently[T any](ctx context.Context, read func() (T, error)) (T, error) {
	for deadline := time.Now().Add(readPatience); ; {
		value, err := read()
		switch {
		case errors.Is(err, jetstream.ErrStreamNotFound):
			return value, fmt.Errorf("%w: %w", ErrNoDeployment, err)
		case err == nil, errors.Is(err, nats.ErrConnectionClosed), time.Now().After(deadline):
			return value, err
		}
		if err := retry.Pause(ctx, readPause); err != nil {
			return value, err
		}
	}
}
