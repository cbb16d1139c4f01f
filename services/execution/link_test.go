package execution

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/pkg/wire"
)

func TestASeatsNextWorkerTakesNoOrdersThatTheLastHadOutlived(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := &node{log: slog.New(slog.DiscardHandler), retired: map[string]*link{}}
		last := newWorker(n, wire.Seat{})
		last.link.receive(wire.Orders{Revision: 9})
		require.Nil(t, last.nextJob())

		n.mu.Lock()
		next := newWorker(n, wire.Seat{})
		n.mu.Unlock()
		next.link.receive(wire.Orders{Revision: 8, Run: "r1", Claimed: true})
		require.Empty(t, next.link.latest().Run)
		next.link.receive(wire.Orders{Revision: 9, Run: "r2"})
		require.Equal(t, "r2", next.link.latest().Run)

		<-time.After(retiredFor)
		synctest.Wait()
		require.Empty(t, n.retired)
	})
}
