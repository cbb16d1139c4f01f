package presence

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/clocktest"
)

func TestASuspendEndsTheTermOfANodeUnlessItIsResident(t *testing.T) {
	for _, resident := range []bool{false, true} {
		f := NewFence(time.Hour, resident)
		f.extend(time.Now())
		term := f.term
		require.True(t, f.Lasts(term))

		f.until = clocktest.Suspend(t, f.until, -8*time.Hour)
		require.Equal(t, resident, f.Lasts(term))
		f.extend(time.Now())
		require.Equal(t, resident, f.Lasts(term))
	}
}
