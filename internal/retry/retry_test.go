package retry_test

import (
	"context"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/times"
)

func TestDoEndsWithASuccessOrAPermanentError(t *testing.T) {
	for last, want := range map[error]error{nil: nil, retry.Permanent(io.ErrClosedPipe): io.ErrClosedPipe} {
		synctest.Test(t, func(t *testing.T) {
			tries := 0
			err := retry.Do(t.Context(), slog.New(slog.DiscardHandler), "read", func() error {
				if tries++; tries < 3 {
					return io.EOF
				}
				return last
			})
			require.Equal(t, want, err)
			require.Equal(t, 3, tries)
		})
	}
}

func TestDoGivesUpWithItsContextAndLogsSparingly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 45*time.Second)
		defer cancel()
		var log strings.Builder
		err := retry.Do(ctx, slog.New(slog.NewTextHandler(&log, nil)), "read", func() error { return io.EOF })
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, err, io.EOF)
		require.Equal(t, 2, strings.Count(log.String(), "retrying"))
	})
}

func TestThePausesDoubleAndDiffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const tries = 30
		var at []time.Time
		require.NoError(t, retry.Do(t.Context(), slog.New(slog.DiscardHandler), "read", func() error {
			at = append(at, time.Now())
			if len(at) < tries {
				return io.EOF
			}
			return nil
		}))
		longest := map[time.Duration]bool{}
		for n := range tries - 1 {
			pause, usual := at[n+1].Sub(at[n]), min(times.RetryFirst<<n, times.RetryLongest)
			require.InEpsilon(t, usual, pause, float64(times.RetryJitter)/float64(times.RetryLongest))
			if usual == times.RetryLongest {
				longest[pause] = true
			}
		}
		require.Greater(t, len(longest), 10)
	})
}
