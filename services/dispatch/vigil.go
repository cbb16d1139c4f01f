package dispatch

import (
	"context"
	"sync"
	"time"

	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/times"
)

// vigil notices breaks in something that this replica does all the time.
type vigil struct {
	// grace is how long the after-effects of a break last.
	grace time.Duration

	mu             sync.Mutex
	last, steadyAt time.Time
}

// newVigil returns one that is steady from a time on.
func newVigil(steadyAt time.Time, grace time.Duration) *vigil {
	return &vigil{grace: grace, last: time.Now(), steadyAt: steadyAt}
}

func (v *vigil) mark(now time.Time) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if awake.Between(v.last, now) > times.Freeze {
		v.steadyAt = now.Add(v.grace)
	}
	v.last = now
}

// steady is false during a break, before any mark has ended it, and for the grace after it.
func (v *vigil) steady(now time.Time) bool { return v.steadySince(now, now) }

// steadySince is also false if a break or its grace has ended since a time.
func (v *vigil) steadySince(since, now time.Time) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return awake.Between(v.last, now) <= times.Freeze && !since.Before(v.steadyAt)
}

// keepWatch marks both for as long as the process runs, so that a break is a freeze.
func keepWatch(ctx context.Context, v *vigil, s *sleeps) error {
	for {
		select {
		case <-time.After(times.Freeze / 4):
			v.mark(time.Now())
			s.upTo(time.Now())
		case <-ctx.Done():
			return nil
		}
	}
}
