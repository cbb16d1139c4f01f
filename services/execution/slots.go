package execution

import (
	"context"
	"slices"
	"sync"

	"github.com/belay-run/belay/services/execution/internal/lifecycle"
)

// slots limits the node's environments. Idle ones give way to new work.
type slots struct {
	limit int

	mu sync.Mutex
	// taken starts with the slot that has gone longest without a change.
	taken []*slot
	// closed is set once a shutdown has found the node empty.
	closed bool
	// changed is closed, and replaced, when there may be room.
	changed chan struct{}
}

// slot is one thread's place among them.
type slot struct {
	// evicted is signalled when other work wants the slot.
	evicted chan struct{}
	use     lifecycle.Use
	// wanted is set from then until the slot is free, or the thread has kept it for a run.
	wanted bool
}

func newSlots(limit int) *slots { return &slots{limit: limit, changed: make(chan struct{})} }

func newSlot() *slot { return &slot{evicted: make(chan struct{}, 1)} }

func (s *slots) inUse() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.taken)
}

// room counts idle environments as free, since they give way.
func (s *slots) room() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return max(s.limit-len(s.taken)+len(s.idle()), 0)
}

// idle returns the slots that can be had, in the order in which they give way. The caller holds mu.
func (s *slots) idle() (idle []*slot) {
	for _, use := range []lifecycle.Use{lifecycle.Spare, lifecycle.Waiting, lifecycle.Visited} {
		for _, slot := range s.taken {
			if slot.use == use && !slot.wanted {
				idle = append(idle, slot)
			}
		}
	}
	return idle
}

// take waits for a slot. Each level of delegation has one beyond the limit, which
// the levels above cannot take: parents that wait never keep out all of their tasks.
func (s *slots) take(ctx context.Context, mine *slot, depth int) error {
	var victim *slot
	return s.await(ctx, func() bool {
		if s.closed || victim != nil && victim.wanted {
			return false
		}
		idle := s.idle()
		if len(s.taken) < s.limit || len(idle) == 0 && len(s.taken) < s.limit+depth {
			mine.use, s.taken = lifecycle.Reserved, append(s.taken, mine)
			return true
		}
		if len(idle) > 0 {
			victim = idle[0]
			victim.wanted = true
			victim.evicted <- struct{}{}
		}
		return false
	})
}

// mark says how a slot is used from now on, which also answers an eviction.
func (s *slots) mark(mine *slot, use lifecycle.Use) {
	s.mu.Lock()
	defer s.mu.Unlock()
	ready(mine.evicted)
	mine.use, mine.wanted = use, mine.wanted && use == lifecycle.Leaving
	s.taken = slices.DeleteFunc(s.taken, func(other *slot) bool { return other == mine })
	if use != lifecycle.Free {
		s.taken = append(s.taken, mine)
	}
	close(s.changed)
	s.changed = make(chan struct{})
}

// awaitRoom returns when take would have to wait for an eviction at most.
func (s *slots) awaitRoom(ctx context.Context) error {
	return s.await(ctx, func() bool { return len(s.taken) < s.limit || len(s.idle()) > 0 })
}

// awaitNoneLive returns when every environment has begun to end.
func (s *slots) awaitNoneLive(ctx context.Context) error {
	live := func(slot *slot) bool { return slot.use != lifecycle.Reserved && slot.use != lifecycle.Leaving }
	return s.await(ctx, func() bool { return !slices.ContainsFunc(s.taken, live) })
}

// shut returns when every slot is free. None is given out after that, not even to a task,
// as no run is left that could wait for it.
func (s *slots) shut(ctx context.Context) error {
	return s.await(ctx, func() bool {
		s.closed = len(s.taken) == 0
		return s.closed
	})
}

// await calls try with the lock held, at first and after each change, until it succeeds.
func (s *slots) await(ctx context.Context, try func() bool) error {
	for ctx.Err() == nil {
		s.mu.Lock()
		done, changed := try(), s.changed
		s.mu.Unlock()
		if done {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
