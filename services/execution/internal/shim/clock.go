package shim

import (
	"time"

	"golang.org/x/sys/unix"
)

// An instant is a reading of the machine's monotonic clock. It means the same
// in every process, however long it took to get there.
type instant time.Duration

// forever keeps a far-off deadline from overflowing.
const forever = 100 * 365 * 24 * time.Hour

func now() instant {
	var ts unix.Timespec
	if err := unix.ClockGettime(systemClock, &ts); err != nil {
		panic("shim: the system has no monotonic clock: " + err.Error())
	}
	return instant(ts.Nano())
}

// instantOf errs early. It reads the system's clock first, so that a freeze
// between the readings shortens the deadline. Go's monotonic clock stands still
// during suspend and the wall clock can be set back, so the nearer one counts.
func instantOf(t time.Time) instant {
	base := now()
	left := min(time.Until(t), time.Until(t.Round(0)), forever)
	return base + instant(max(left, 0))
}

func (i instant) left() time.Duration { return time.Duration(i - now()) }
