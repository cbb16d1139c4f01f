package awake

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/clocktest"
)

func TestBetweenSeesBothFormsOfSleepButNoClockThatIsSetBack(t *testing.T) {
	now := time.Now()
	require.Equal(t, 8*time.Hour, Between(now, now.Add(8*time.Hour)))
	require.Equal(t, 8*time.Hour, Between(now, clocktest.Suspend(t, now, 8*time.Hour)))
	require.Equal(t, time.Second, Between(now, clocktest.Suspend(t, now.Add(time.Second), -time.Hour)))
}

func TestACountdownLeavesASleepOut(t *testing.T) {
	now := time.Now()
	c := &countdown{left: 3 * time.Second, since: now, timer: time.NewTimer(time.Hour)}
	for _, took := range []time.Duration{time.Second, 8 * time.Hour, time.Second, 30 * time.Second} {
		now = now.Add(took)
		require.False(t, c.count(now), took)
	}
	require.True(t, c.count(now.Add(time.Second)))
}

func TestATimeoutEndsOnTimeAndSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = time.Minute + time.Millisecond
		began, slow := time.Now(), errors.New("slow")
		ctx, cancel := WithTimeoutCause(t.Context(), limit, slow)
		defer cancel()
		cancelled, cancel := WithTimeout(t.Context(), time.Second)
		cancel()

		<-ctx.Done()
		require.Equal(t, limit, time.Since(began))
		require.Equal(t, context.DeadlineExceeded, ctx.Err())
		require.Equal(t, slow, context.Cause(ctx))
		require.Equal(t, context.Canceled, cancelled.Err())
	})
}
