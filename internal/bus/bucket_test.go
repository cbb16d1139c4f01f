package bus_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/natstest"
)

func newBucket(t *testing.T) (*bus.Bus, bus.Bucket[int]) {
	t.Helper()
	b := natstest.Bus(t, natstest.Server(t))
	return b, bus.NewBucket[int](b, contracts.BucketNodes)
}

func get(t *testing.T, k bus.Bucket[int], key string) *int {
	t.Helper()
	value, err := k.Get(t.Context(), key)
	require.NoError(t, err)
	return value
}

// background runs a reader until the test ends.
func background(t *testing.T, read func(context.Context) error) {
	t.Helper()
	var g errgroup.Group
	g.Go(func() error { return read(t.Context()) })
	t.Cleanup(func() { require.NoError(t, g.Wait()) })
}

func receive[T any](t *testing.T, from <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-from:
	case <-time.After(30 * time.Second):
		require.Fail(t, "nothing came")
	}
	return v
}

type change struct {
	key   string
	value *int
}

func watch(t *testing.T, k bus.Bucket[int], filter string) <-chan change {
	t.Helper()
	changes := make(chan change, 16)
	background(t, func(ctx context.Context) error {
		return k.Watch(ctx, filter, func(key string, value *int) { changes <- change{key, value} })
	})
	return changes
}

func TestAnOlderVersionCannotUndoALaterOne(t *testing.T) {
	_, k := newBucket(t)
	ctx := t.Context()
	require.Nil(t, get(t, k, "a"))
	require.NoError(t, k.Set(ctx, "a", 5, new(1)))
	require.NoError(t, k.Set(ctx, "a", 5, new(2)))
	require.ErrorIs(t, k.Set(ctx, "a", 4, new(3)), bus.ErrSuperseded)
	require.ErrorIs(t, k.Set(ctx, "a", 4, nil), bus.ErrSuperseded)
	require.Equal(t, new(2), get(t, k, "a"))

	require.NoError(t, k.Set(ctx, "a", 6, nil))
	require.ErrorIs(t, k.Set(ctx, "a", 5, new(4)), bus.ErrSuperseded)
	require.Nil(t, get(t, k, "a"))
	require.NoError(t, k.Set(ctx, "a", 7, new(5)))
	require.Equal(t, new(5), get(t, k, "a"))
}

func TestAnUpdateThatLosesARaceStartsAgain(t *testing.T) {
	_, k := newBucket(t)
	require.NoError(t, k.Update(t.Context(), "a", 0, 0, func(old *int) (*int, error) {
		if old == nil {
			return new(1), k.Set(t.Context(), "a", 0, new(10))
		}
		return new(*old + 1), nil
	}))
	require.Equal(t, new(11), get(t, k, "a"))
}

func TestARenewalReplacesTheTimeToLive(t *testing.T) {
	_, k := newBucket(t)
	changes := watch(t, k, "short")
	put := func(key string, ttl time.Duration) {
		require.NoError(t, k.Update(t.Context(), key, 0, ttl, func(*int) (*int, error) { return new(1), nil }))
	}
	put("long", time.Second)
	put("long", time.Hour)
	put("short", time.Hour)
	require.Equal(t, change{"short", new(1)}, receive(t, changes))
	put("short", time.Second)
	for receive(t, changes).value != nil {
		continue
	}
	require.Nil(t, get(t, k, "short"))
	require.NotNil(t, get(t, k, "long"))
	put("short", time.Hour)
	require.NotNil(t, get(t, k, "short"))
}

func TestListAndWatchKeepToTheirFilter(t *testing.T) {
	_, k := newBucket(t)
	ctx := t.Context()
	require.NoError(t, k.Set(ctx, "p.a", 0, new(1)))
	changes := watch(t, k, "p.*")
	require.Equal(t, change{"p.a", new(1)}, receive(t, changes))
	require.NoError(t, k.Set(ctx, "q.a", 0, new(2)))
	for _, c := range []change{{"p.b", new(3)}, {"p.b", new(4)}, {"p.a", nil}} {
		require.NoError(t, k.Set(ctx, c.key, 0, c.value))
		require.Equal(t, c, receive(t, changes))
	}
	for filter, want := range map[string][]int{"p.*": {4}, ">": {2, 4}, "r.*": nil} {
		values, err := k.List(ctx, filter)
		require.NoError(t, err)
		require.Equal(t, want, values)
	}
}

func TestOperatorsCanReadAndWriteByHand(t *testing.T) {
	b, k := newBucket(t)
	ctx := t.Context()
	kv, err := b.JS.KeyValue(ctx, contracts.BucketNodes)
	require.NoError(t, err)
	require.NoError(t, k.Set(ctx, "a", 1, new(7)))
	entry, err := kv.Get(ctx, "a")
	require.NoError(t, err)
	require.Equal(t, "7", string(entry.Value()))
	require.NoError(t, kv.Delete(ctx, "a"))
	require.Nil(t, get(t, k, "a"))

	for _, value := range []*int{new(8), nil} {
		_, err = kv.PutString(ctx, "a", "not JSON")
		require.NoError(t, err)
		require.NoError(t, k.Set(ctx, "a", 2, value))
		require.Equal(t, value, get(t, k, "a"))
	}
}
