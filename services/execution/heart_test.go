package execution

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/clocktest"
	"github.com/belay-run/belay/internal/service"
)

func TestASuspendEndsTheTermOfANodeUnlessItIsResident(t *testing.T) {
	for resident, lasts := range map[*service.Resident]bool{nil: false, new(service.Resident): true} {
		h := &heart{resident: resident, renewed: make(chan struct{})}
		h.extend(time.Now().Add(time.Hour))
		term := h.term
		require.True(t, h.lasts(term))

		h.until = clocktest.Suspend(t, h.until, -8*time.Hour)
		require.Equal(t, lasts, h.lasts(term))
		h.extend(time.Now().Add(time.Hour))
		require.Equal(t, lasts, h.lasts(term))
	}
}
