package dispatch

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/times"
)

// clock notices when this process has stood still. In a fleet that is a freeze, during which
// the other replicas went on. Under `belay up` it is a sleep of the whole deployment.
type clock struct {
	alone   bool
	running *stallDetector

	mu   sync.Mutex
	last time.Time
	// past is replaced, never changed.
	past []thread.Sleep
}

// keptSleeps is ample, as each family takes a sleep into its journal right after it.
const keptSleeps = 64

func newClock(alone bool) *clock {
	return &clock{alone: alone, running: newStallDetector(time.Now(), time.Second), last: time.Now()}
}

func (c *clock) run(ctx context.Context) error {
	for retry.Pause(ctx, times.Freeze/4) == nil {
		c.running.mark(time.Now())
		c.sleeps(time.Now())
	}
	return nil
}

// frozeSince reports whether this replica has stood still since a time, while others went on.
func (c *clock) frozeSince(since time.Time) bool {
	return !c.alone && !c.running.steadySince(since, time.Now())
}

// sleeps returns those up to a time. The call counts as a sign that the process runs, so a
// sleep is known to whoever first reads the clock after it.
func (c *clock) sleeps(now time.Time) []thread.Sleep {
	if !c.alone {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if now.Before(c.last) { // The caller was held up, perhaps by that very sleep.
		return c.past
	}
	// The journal's deadlines are on the wall clock, which every form of sleep moves.
	if from, until := c.last.Round(0), now.Round(0); until.Sub(from) > times.Freeze {
		kept := slices.Clone(c.past[max(0, len(c.past)+1-keptSleeps):])
		c.past = append(kept, thread.Sleep{From: from, Until: until})
	}
	c.last = now
	return c.past
}

// wokeAt is the end of the latest sleep, or zero.
func (c *clock) wokeAt(now time.Time) time.Time {
	if past := c.sleeps(now); len(past) > 0 {
		return past[len(past)-1].Until
	}
	return time.Time{}
}

// stallDetector notices gaps of over [times.Freeze] in something that is done all the time.
type stallDetector struct {
	// grace is how long the after-effects of a stall last.
	grace time.Duration

	mu             sync.Mutex
	last, steadyAt time.Time
}

// newStallDetector returns one that is steady from a time on.
func newStallDetector(steadyAt time.Time, grace time.Duration) *stallDetector {
	return &stallDetector{grace: grace, last: time.Now(), steadyAt: steadyAt}
}

// mark notes that the thing was done.
func (s *stallDetector) mark(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if awake.Between(s.last, now) > times.Freeze {
		s.steadyAt = now.Add(s.grace)
	}
	s.last = now
}

// steady is false during a stall, and for the grace after it.
func (s *stallDetector) steady(now time.Time) bool { return s.steadySince(now, now) }

// steadySince is also false if a stall or its grace has ended since a time.
func (s *stallDetector) steadySince(since, now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return awake.Between(s.last, now) <= times.Freeze && !since.Before(s.steadyAt)
}
