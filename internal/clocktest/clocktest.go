// Package clocktest is for the tests in which time itself is the input. Any other test
// waits for an event.
package clocktest

import (
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
)

// Pass lets virtual time go by, and then all that it has set off come to rest. It panics
// outside a synctest bubble, so it cannot become a sleep.
func Pass(d time.Duration) {
	synctest.Wait()
	time.Sleep(d) //nolint:forbidigo // The time is virtual.
	synctest.Wait()
}

// Outlast returns once a deadline of the code under test has passed in real time. It is for
// a fault that must last, such as an outage or a freeze, and never for giving work time to end.
func Outlast(deadline time.Time) {
	time.Sleep(time.Until(deadline)) //nolint:forbidigo // No event tells of it, as the code is down or frozen.
}

// Suspend moves the wall clock of a reading by d, and leaves its monotonic clock as it
// is. Package time has no way to do that.
func Suspend(tb testing.TB, reading time.Time, d time.Duration) time.Time {
	tb.Helper()
	type layout struct {
		_         uint64
		monotonic time.Duration
	}
	moved := reading.Add(d)
	(*layout)(unsafe.Pointer(&moved)).monotonic -= d //nolint:gosec // The result is checked.
	require.Zero(tb, moved.Sub(reading), "time.Time has another layout")
	require.Equal(tb, d, moved.Round(0).Sub(reading.Round(0)), "time.Time has another layout")
	return moved
}
