package execution

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// ask asks for a slot, and returns a function that says whether it was given.
func ask(t *testing.T, s *slots, depth int) (given func() bool) {
	t.Helper()
	taken := make(chan error, 1)
	go func() { taken <- s.take(t.Context(), depth) }()
	return func() bool {
		synctest.Wait()
		return len(taken) > 0
	}
}

func TestTasksStartAlthoughWaitingParentsFillTheNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSlots(2)
		require.True(t, ask(t, s, 0)())
		require.True(t, ask(t, s, 0)())
		thirdParent := ask(t, s, 0)
		require.False(t, thirdParent())

		require.True(t, ask(t, s, 1)(), "a task")
		sibling := ask(t, s, 1)
		require.False(t, sibling(), "a level has only one slot beyond the limit")
		require.True(t, ask(t, s, 2)(), "the task's own task")

		s.free()
		assert.False(t, sibling())
		s.free()
		assert.True(t, sibling())
		assert.False(t, thirdParent())
		assert.Equal(t, 3, s.inUse())
	})
}

func TestATaskEvictsBeforeItExceedsTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSlots(1)
		require.True(t, ask(t, s, 0)())
		idle := &environment{gone: make(chan struct{})}
		idle.ctx, idle.end = context.WithCancelCause(t.Context())
		s.offer(idle, false)

		task := ask(t, s, 1)
		require.False(t, task())
		require.ErrorIs(t, context.Cause(idle.ctx), errIdle)
		s.free()
		close(idle.gone)
		assert.True(t, task())
		assert.Equal(t, 1, s.inUse())
	})
}
