package journal

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// priorityTime is how long other commits give way after one of a Stop. Most teardowns take less.
	priorityTime = 50 * time.Millisecond
	// sharedPlaces is how many of them may be on their way meanwhile.
	sharedPlaces = 4
)

// StopPriority keeps the line at the server short while a Stop is under way. A lone server
// syncs commits one by one, in the order of their arrival. A cluster syncs all that wait
// together, and needs none, which is nil.
type StopPriority struct {
	places *semaphore.Weighted

	mu    sync.Mutex
	until time.Time
}

// NewStopPriority returns the one for a stream with so many replicas.
func NewStopPriority(replicas int) *StopPriority {
	if replicas > 1 {
		return nil
	}
	return &StopPriority{places: semaphore.NewWeighted(sharedPlaces)}
}

// enter returns when a commit may be sent, which is after priorityTime at the latest.
func (p *StopPriority) enter(ctx context.Context, stops bool) (release func()) {
	if p == nil {
		return func() {}
	}
	now := time.Now()
	p.mu.Lock()
	if stops {
		p.until = now.Add(priorityTime)
	}
	until := p.until
	p.mu.Unlock()
	if stops || !now.Before(until) {
		return func() {}
	}
	ctx, cancel := context.WithDeadline(ctx, until)
	defer cancel()
	if p.places.Acquire(ctx, 1) != nil {
		return func() {}
	}
	return func() { p.places.Release(1) }
}
