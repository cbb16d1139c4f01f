// Package awake keeps a sleep of the machine apart from time in which work could be done.
//
// A sleep has two forms. In a suspend, Go's monotonic clock and its timers stand
// still, while the wall clock jumps. When a virtual machine is paused or the process
// is stopped, both jump, and every timer that was running fires at the wake.
package awake

import (
	"context"
	"sync"
	"time"
)

// Between is the time from one reading of the clock to a later one, with any sleep.
func Between(from, to time.Time) time.Duration {
	return max(to.Sub(from), to.Round(0).Sub(from.Round(0)))
}

// step is the longest that a timer waits at a time, and how late that may end before
// it is taken for a sleep.
const step = time.Second

// AfterFunc calls f once the process has been running for d, unless stop is called first.
func AfterFunc(d time.Duration, f func()) (stop func()) {
	c := &countdown{left: d, then: f}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.since, c.timer = time.Now(), time.AfterFunc(c.next(), c.wake)
	return c.stop
}

type countdown struct {
	then func()

	mu    sync.Mutex
	left  time.Duration
	since time.Time
	// timer is nil once stopped.
	timer *time.Timer
}

func (c *countdown) next() time.Duration { return min(c.left, step) }

func (c *countdown) wake() {
	if c.count(time.Now()) {
		c.then()
	}
}

// count takes the step that has just ended, and reports whether it was the last.
func (c *countdown) count(now time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.timer == nil {
		return false
	}
	if took := now.Sub(c.since); took <= c.next()+step {
		c.left -= took
	}
	c.since = now
	if c.left > 0 {
		c.timer.Reset(c.next())
	}
	return c.left <= 0
}

func (c *countdown) stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.timer != nil {
		c.timer.Stop()
	}
	c.timer = nil
}

// WithTimeout is context.WithTimeout for work that is to outlast a sleep.
func WithTimeout(parent context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	return WithTimeoutCause(parent, d, context.DeadlineExceeded)
}

// WithTimeoutCause is the same for context.WithTimeoutCause. The context has no deadline
// of its own, so only their Cause tells the contexts made from it that the time is up.
func WithTimeoutCause(parent context.Context, d time.Duration, cause error) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	if d <= 0 {
		cancel(cause)
	}
	stop := AfterFunc(d, func() { cancel(cause) })
	return limited{ctx, cause}, func() {
		stop()
		cancel(nil)
	}
}

type limited struct {
	context.Context
	timeUp error
}

func (l limited) Err() error {
	err := l.Context.Err()
	if err != nil && context.Cause(l.Context) == l.timeUp { //nolint:errorlint // It is this very value, or another's.
		return context.DeadlineExceeded
	}
	return err
}
