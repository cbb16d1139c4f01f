package bus

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// Mirror is Watch for a few keys, where a change that is missed would never be made
// good. A watcher misses a removal if it is away for longer than the trace lasts,
// and any change that is lost between two servers. So Mirror also reads all the keys
// again every so often, and see may get the same value twice.
func (k Bucket[T]) Mirror(ctx context.Context, filter string, every time.Duration, see func(key string, value *T)) error {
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
	for after := uint64(0); ; {
		stored, err := k.bus.Next(ctx, bucketStream(k.name), k.subject(filter), after)
		if err != nil {
			return err
		}
		if stored == nil {
			break
		}
		after = stored.Sequence
		key := stored.Subject[len(k.subject("")):]
		value, _ := decodeEntry[T](stored) // As for Watch, what cannot be read counts as nothing.
		delete(known, key)
		see(key, value)
	}
	for _, key := range slices.Sorted(maps.Keys(known)) {
		see(key, nil)
	}
	return nil
}
