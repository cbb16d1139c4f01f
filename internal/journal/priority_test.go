package journal

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestOtherCommitsGiveWayToAStopForABoundedTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// No commit is ever answered, so none leaves its place.
		wait := func(p *StopPriority, stops bool, commits int) time.Duration {
			began := time.Now()
			for range commits {
				p.enter(t.Context(), stops)
			}
			return time.Since(began)
		}
		lone := NewStopPriority(1)
		require.Zero(t, wait(lone, false, 100), "there is no Stop")
		require.Zero(t, wait(lone, true, 1)+wait(lone, false, sharedPlaces)+wait(lone, true, 100))
		require.Equal(t, priorityTime, wait(lone, false, 100))

		cluster := NewStopPriority(3)
		require.Zero(t, wait(cluster, true, 1)+wait(cluster, false, 100))
	})
}
