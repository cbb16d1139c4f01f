// Package retry repeats operations that are safe to repeat.
package retry

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/belay-run/belay/internal/times"
)

type permanent struct{ error }

// Permanent marks an error that no retry can mend.
func Permanent(err error) error { return permanent{err} }

// Do calls try until it succeeds, it returns a Permanent error or ctx ends. It
// logs the second failure in a row, and then one now and again.
func Do(ctx context.Context, log *slog.Logger, what string, try func() error) error {
	const logEvery = 30
	for n, delay := 0, times.RetryFirst; ; n, delay = n+1, min(2*delay, times.RetryLongest) {
		err := try()
		if final, ok := errors.AsType[permanent](err); ok {
			return final.error
		}
		if err == nil || ctx.Err() != nil {
			return err
		}
		if n%logEvery == 1 {
			log.Warn("retrying", "what", what, "error", err)
		}
		if ended := Pause(ctx, jitter(delay)); ended != nil {
			return errors.Join(ended, err)
		}
	}
}

// jitter keeps all who met the same outage from trying again at the same moments.
func jitter(d time.Duration) time.Duration {
	const share = float64(times.RetryJitter) / float64(times.RetryLongest)
	factor := 1 + share*(2*rand.Float64()-1) //nolint:gosec // It guards no secret.
	return time.Duration(factor * float64(d))
}

// Pause returns after a time, or with the error of ctx if that ends first.
func Pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
