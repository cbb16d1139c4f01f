package execution

import (
	"context"
	"slices"
	"sync"
)

// slots counts the node's environments. Idle ones give way to new work.
type slots struct {
	limit int

	mu   sync.Mutex
	used int
	// live counts the environments that have not begun to end.
	live int
	// drained leaves no room for new threads.
	drained bool
	// idle starts with the one that has been idle longest.
	idle []idler
	// changed is closed, and replaced, when there may be room.
	changed chan struct{}
}

// An idler is an environment with no run.
type idler struct {
	*environment
	// waits is set if its agent has commands in the background, which would die with it.
	waits bool
}

func newSlots(limit int) *slots { return &slots{limit: limit, changed: make(chan struct{})} }

func (s *slots) inUse() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.used
}

// room counts idle environments as free, since they give way.
func (s *slots) room() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.drained {
		return 0
	}
	return max(s.limit-s.used+len(s.idle), 0)
}

func (s *slots) isDrained() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.drained
}

func (s *slots) setDrained(drained bool) { s.change(func() { s.drained = drained }) }

// awaitRoom returns when take would have to wait for an eviction at most.
func (s *slots) awaitRoom(ctx context.Context) error {
	return s.await(ctx, func() (bool, <-chan struct{}) {
		return !s.drained && (s.used < s.limit || len(s.idle) > 0), s.changed
	})
}

// follow counts an environment as live for as long as ctx lasts.
func (s *slots) follow(ctx context.Context) {
	s.change(func() { s.live++ })
	context.AfterFunc(ctx, func() { s.change(func() { s.live-- }) })
}

func (s *slots) awaitNoneLive(ctx context.Context) error {
	return s.await(ctx, func() (bool, <-chan struct{}) { return s.live == 0, s.changed })
}

func (s *slots) awaitEmpty(ctx context.Context) error {
	return s.await(ctx, func() (bool, <-chan struct{}) { return s.used == 0, s.changed })
}

// take waits for a slot. Each level of delegation has one beyond the limit, which
// the levels above cannot take: parents that wait never keep out all of their tasks.
func (s *slots) take(ctx context.Context, depth int) error {
	return s.await(ctx, func() (bool, <-chan struct{}) {
		switch {
		case s.used < s.limit, len(s.idle) == 0 && s.used < s.limit+depth:
			s.used++
			return true, nil
		case len(s.idle) == 0:
			return false, s.changed
		}
		i := max(slices.IndexFunc(s.idle, func(e idler) bool { return !e.waits }), 0)
		victim := s.idle[i]
		s.idle = slices.Delete(s.idle, i, i+1)
		victim.end(errIdle)
		return false, victim.gone
	})
}

// await calls try with the lock held until it succeeds. It returns what to wait for.
func (s *slots) await(ctx context.Context, try func() (bool, <-chan struct{})) error {
	for {
		s.mu.Lock()
		done, next := try()
		s.mu.Unlock()
		if done {
			return nil
		}
		select {
		case <-next:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *slots) free() { s.change(func() { s.used-- }) }

// offer lets e be evicted, until the function that it returns is called. One that waits goes last.
func (s *slots) offer(e *environment, waits bool) (withdraw func()) {
	s.change(func() { s.idle = append(s.idle, idler{e, waits}) })
	return func() {
		s.change(func() { s.idle = slices.DeleteFunc(s.idle, func(other idler) bool { return other.environment == e }) })
	}
}

func (s *slots) change(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
	close(s.changed)
	s.changed = make(chan struct{})
}
