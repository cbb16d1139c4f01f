package bus

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"
)

// There are three ways to keep up with a bucket. Watch is the usual one. Poll is for
// a node, whose rights do not allow Watch. WatchAndReread is for a small bucket in
// which no change may be missed.

// Watch calls see with each key that matches a subject filter, and then with
// each change, until ctx ends. A removed key has a nil value. After a break, it starts again.
func (k Bucket[T]) Watch(ctx context.Context, filter string, see func(key string, value *T)) error {
	fromTheStart := func() (uint64, error) { return 0, nil }
	return k.bus.FollowFrom(ctx, bucketStream(k.name), k.subject(filter), fromTheStart, func(msg jetstream.Msg, meta *jetstream.MsgMetadata) error {
		stored := &Stored{Subject: msg.Subject(), Sequence: meta.Sequence.Stream, Time: meta.Timestamp, Header: msg.Headers(), Data: msg.Data()}
		// Only a value with a time to live can fail here, and its renewal or its expiry will follow.
		if stored, err := k.current(ctx, stored); err == nil {
			see(k.entry(stored))
		}
		return nil
	})
}

// End returns the stream sequence of the bucket's latest change.
func (k Bucket[T]) End(ctx context.Context) (uint64, error) {
	stored, err := k.bus.Last(ctx, bucketStream(k.name), ">") // A narrower filter has the server match each key.
	if stored == nil {
		return 0, err
	}
	return stored.Sequence, nil
}

// Poll is Watch for a user who may create no consumer. It sees the changes after a stream
// sequence, each within a second. Every key costs a request, a removed one too.
func (k Bucket[T]) Poll(ctx context.Context, filter string, after uint64, see func(key string, value *T)) {
	for ctx.Err() == nil {
		if end, err := k.End(ctx); err == nil && end != after {
			if end < after { // The store has lost writes, and gives their sequences out again.
				after = 0
			}
			after, _ = k.scan(ctx, filter, after, see) // The next scan goes on where one has failed.
		}
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
		}
	}
}

// WatchAndReread is Watch for a few keys, where a change that is missed would never be
// made good. A watcher misses an expiry that the server never carries out, and any
// change that is lost between two servers. So this also reads all the keys again every
// so often, and see may get the same value twice.
func (k Bucket[T]) WatchAndReread(ctx context.Context, filter string, every time.Duration, see func(key string, value *T)) error {
	// The lock is held throughout a reading, which could otherwise undo a later change.
	var mu sync.Mutex
	present := map[string]bool{}
	note := func(key string, value *T) {
		if delete(present, key); value != nil {
			present[key] = true
		}
		see(key, value)
	}
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error {
		return k.Watch(ctx, filter, func(key string, value *T) {
			mu.Lock()
			defer mu.Unlock()
			note(key, value)
		})
	})
	for {
		select {
		case <-ctx.Done():
			return g.Wait()
		case <-time.After(every):
		}
		mu.Lock()
		_ = k.reread(ctx, filter, maps.Clone(present), note) // The next reading makes up for one that fails.
		mu.Unlock()
	}
}

// reread calls see with each key that is stored, and then with the known ones that are not.
func (k Bucket[T]) reread(ctx context.Context, filter string, known map[string]bool, see func(key string, value *T)) error {
	_, err := k.scan(ctx, filter, 0, func(key string, value *T) {
		delete(known, key)
		see(key, value)
	})
	if err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(known)) {
		see(key, nil)
	}
	return nil
}

// scan calls see with each key that was written after a stream sequence, and returns how far it got.
func (k Bucket[T]) scan(ctx context.Context, filter string, after uint64, see func(key string, value *T)) (uint64, error) {
	return k.walk(ctx, filter, after, func(stored *Stored) error {
		see(k.entry(stored))
		return nil
	})
}

func (k Bucket[T]) entry(stored *Stored) (key string, value *T) {
	value, _ = k.value(stored)
	return k.key(stored), value
}
