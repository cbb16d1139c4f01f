// Package clocktest makes the readings of the clock that a suspend leaves.
package clocktest

import (
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
)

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
