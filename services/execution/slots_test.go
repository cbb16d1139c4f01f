package execution

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/services/execution/internal/lifecycle"
)

// request is a thread that has asked for a slot.
type request struct {
	*slot
	taken chan error
}

func ask(t *testing.T, s *slots, depth int) request {
	t.Helper()
	r := request{newSlot(), make(chan error, 1)}
	go func() { r.taken <- s.take(t.Context(), r.slot, depth) }()
	synctest.Wait()
	return r
}

func (r request) given() bool {
	synctest.Wait()
	return len(r.taken) > 0
}

func TestTasksStartAlthoughWaitingParentsFillTheNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSlots(2)
		require.True(t, ask(t, s, 0).given())
		require.True(t, ask(t, s, 0).given())
		thirdParent := ask(t, s, 0)
		require.False(t, thirdParent.given())

		task := ask(t, s, 1)
		require.True(t, task.given())
		sibling := ask(t, s, 1)
		require.False(t, sibling.given(), "a level has only one slot beyond the limit")
		ownTask := ask(t, s, 2)
		require.True(t, ownTask.given())

		s.mark(ownTask.slot, lifecycle.Free)
		assert.False(t, sibling.given())
		s.mark(task.slot, lifecycle.Free)
		assert.True(t, sibling.given())
		assert.False(t, thirdParent.given())
		assert.Equal(t, 3, s.inUse())
	})
}

func TestATaskEvictsBeforeItExceedsTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSlots(1)
		idle := ask(t, s, 0)
		s.mark(idle.slot, lifecycle.Spare)

		task := ask(t, s, 1)
		require.Len(t, idle.evicted, 1)
		s.mark(idle.slot, lifecycle.Leaving)
		require.False(t, task.given())
		s.mark(idle.slot, lifecycle.Free)
		assert.True(t, task.given())
		assert.Equal(t, 1, s.inUse())
	})
}

func TestAnEvictionMovesOnFromAThreadThatHasWoken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSlots(2)
		waiting, spare := ask(t, s, 0), ask(t, s, 0)
		s.mark(waiting.slot, lifecycle.Waiting)
		s.mark(spare.slot, lifecycle.Spare)

		next := ask(t, s, 0)
		require.Len(t, spare.evicted, 1)
		require.Empty(t, waiting.evicted, "one with background commands goes last")
		s.mark(spare.slot, lifecycle.Busy)
		require.False(t, next.given())
		assert.Empty(t, spare.evicted)
		assert.Len(t, waiting.evicted, 1)
	})
}

func TestAnEnvironmentWhosePortIsForwardedGivesWayLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSlots(2)
		visited, waiting := ask(t, s, 0), ask(t, s, 0)
		s.mark(visited.slot, lifecycle.Visited)
		s.mark(waiting.slot, lifecycle.Waiting)

		next := ask(t, s, 0)
		require.Empty(t, visited.evicted)
		s.mark(waiting.slot, lifecycle.Busy)
		require.False(t, next.given())
		assert.Len(t, visited.evicted, 1)
	})
}

func TestNoTaskStartsOnceAShutdownHasFoundTheNodeEmpty(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSlots(1)
		require.NoError(t, s.shut(t.Context()))
		assert.False(t, ask(t, s, 1).given())
	})
}
