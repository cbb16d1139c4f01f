package execution

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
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

		<-time.After(times.RememberEpoch)
		synctest.Wait()
		require.Empty(t, n.retired)
	})
}

func TestAnAnswerCountsUnlessItIsOlderThanItsReport(t *testing.T) {
	l := &link{waiting: map[string]awaited{}}
	l.receive(wire.Orders{Revision: 5})
	answered, forget := l.await(&wire.Report{Token: "mine"})
	defer forget()

	l.receive(wire.Orders{Revision: 4, Token: "mine"})
	require.Empty(t, answered, "a replica that is behind has answered")
	l.receive(wire.Orders{Revision: 7, Run: "r2"})
	require.Empty(t, answered, "these orders answer nothing")
	l.receive(wire.Orders{Revision: 6, Token: "mine"})
	require.Len(t, answered, 1, "it was only overtaken")
	require.Equal(t, "r2", l.latest().Run)
}
