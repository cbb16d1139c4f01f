package simulation

import (
	"context"
	"fmt"
	"time"
)

func (w *world) chance(odds float64) bool { return w.dice.Float64() < odds }

func pick[T any](w *world, choices ...T) T { return choices[w.dice.IntN(len(choices))] }

// latest picks one of the last few ids, or one that never was.
func (w *world) latest(ids []string, unknown string) string {
	if len(ids) == 0 {
		return unknown
	}
	return ids[len(ids)-1-min(w.dice.IntN(3), w.dice.IntN(len(ids)))]
}

// upTo returns whole milliseconds below limit, few more often than many.
func (w *world) upTo(limit time.Duration) time.Duration {
	return (time.Duration(w.dice.Int64N(int64(limit))) >> w.dice.IntN(7)).Truncate(time.Millisecond)
}

func (w *world) unique(prefix string) string {
	w.serial++
	return fmt.Sprint(prefix, w.serial)
}

// rest lets virtual time pass, and reports whether ctx has lasted.
func rest(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
