package bus_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestRereadingFindsARemovalThatLeftNoTrace(t *testing.T) {
	_, k := newBucket(t)
	changes := make(chan change)
	background(t, func(ctx context.Context) error {
		return k.WatchAndReread(ctx, ">", time.Millisecond, func(key string, value *int) {
			select {
			case changes <- change{key, value}:
			case <-ctx.Done():
			}
		})
	})
	require.NoError(t, k.Set(t.Context(), "a", 0, new(1)))
	require.Equal(t, change{"a", new(1)}, receive(t, changes))

	require.NoError(t, k.Forget(t.Context(), "a"))
	last := receive(t, changes)
	for last.value != nil {
		last = receive(t, changes)
	}
	require.Equal(t, change{key: "a"}, last)
}
