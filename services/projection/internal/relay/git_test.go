package relay

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/admission"
)

func TestJobsThatHangKeepOthersOutOnlyForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pools, quick := admission.NewPools(), func(context.Context) error { return nil }
		var hung sync.WaitGroup
		for range admission.Diffs {
			require.NoError(t, Git(t.Context(), pools, quick))
			hung.Go(func() {
				assert.ErrorIs(t, Git(t.Context(), pools, func(ctx context.Context) error {
					<-ctx.Done()
					return ctx.Err()
				}), context.DeadlineExceeded)
			})
			synctest.Wait()
		}
		require.ErrorContains(t, Git(t.Context(), pools, quick), "busy")
		hung.Wait()
		require.NoError(t, Git(t.Context(), pools, quick))
	})
}
