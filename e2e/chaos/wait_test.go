//go:build linux

package chaos

import (
	"context"
	"flag"
	"fmt"
	"time"
)

// attempt bounds one request, whose reply may have been lost.
const attempt = 3 * time.Second

var patience = flag.Duration("chaos.patience", 2*time.Minute, "how long anything may take to come right once nothing hinders it")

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
	return d.within(*patience, each, fact, try)
}

// within is eventuallyEach with a patience of its own.
func (d *deployment) within(limit, each time.Duration, fact string, try func(context.Context) error) bool {
	for began := time.Now(); ; pause(context.Background(), 200*time.Millisecond) {
		ctx, cancel := context.WithTimeout(context.Background(), each)
		err := try(ctx)
		cancel()
		if err == nil {
			return true
		}
		if time.Since(began) > limit {
			d.t.Fail()
			d.inVain.Add(1)
			d.log(fmt.Sprintf("waited in vain until %s: %v", fact, err))
			d.diagnose()
			return false
		}
	}
}
