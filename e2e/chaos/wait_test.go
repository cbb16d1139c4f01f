//go:build linux

package chaos

import (
	"context"
	"time"
)

const (
	// patience is how long anything may take to come right once nothing hinders it.
	patience = 2 * time.Minute
	// attempt bounds one request, whose reply may have been lost.
	attempt = 3 * time.Second
)

// pause reports whether the time passed before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// eventually repeats try until it succeeds. Past the patience, that is a violation.
func (d *deployment) eventually(fact string, try func(context.Context) error) bool {
	return d.eventuallyEach(attempt, fact, try)
}

// eventuallyEach is eventually for tries that may take as long as each.
func (d *deployment) eventuallyEach(each time.Duration, fact string, try func(context.Context) error) bool {
	for began := time.Now(); ; pause(context.Background(), 200*time.Millisecond) {
		ctx, cancel := context.WithTimeout(context.Background(), each)
		err := try(ctx)
		cancel()
		if err == nil {
			return true
		}
		if time.Since(began) > patience {
			d.t.Errorf("waited in vain until %s: %v", fact, err)
			return false
		}
	}
}
