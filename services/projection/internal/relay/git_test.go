package relay

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestJobsThatHangKeepOthersOutOnlyForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		git, quick := NewGit(), func(context.Context) error { return nil }
		var hung sync.WaitGroup
		for range gitAtOnce {
			require.NoError(t, git.Do(t.Context(), quick))
			hung.Go(func() {
				assert.ErrorIs(t, git.Do(t.Context(), func(ctx context.Context) error {
					<-ctx.Done()
					return ctx.Err()
				}), context.DeadlineExceeded)
			})
			synctest.Wait()
		}
		require.ErrorContains(t, git.Do(t.Context(), quick), "busy")
		hung.Wait()
		require.NoError(t, git.Do(t.Context(), quick))
	})
}
