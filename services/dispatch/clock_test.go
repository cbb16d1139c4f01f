package dispatch

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/clocktest"
	"github.com/belay-run/belay/internal/thread"
)

func TestBothFormsOfSleepAreNoticedOnce(t *testing.T) {
	before := time.Now()
	soon := before.Add(time.Millisecond)
	for form, after := range map[string]time.Time{"a pause": soon.Add(8 * time.Hour), "a suspend": clocktest.Suspend(t, soon, 8*time.Hour)} {
		s, want := &clock{alone: true, last: before}, []thread.Sleep{{From: before.Round(0), Until: after.Round(0)}}
		require.Equal(t, want, s.sleeps(after), form)
		require.Equal(t, want, s.sleeps(before), "%s, and a reading from before it", form)
		require.Equal(t, want, s.sleeps(after.Add(time.Second)), form)

		// The other nodes' keys have expired meanwhile.
		inTouch := &stallDetector{last: before, grace: time.Second}
		require.False(t, inTouch.steady(after), form)
		inTouch.mark(after)
		require.False(t, inTouch.steady(after), form)
		require.True(t, inTouch.steady(after.Add(time.Second)), form)
	}
}
