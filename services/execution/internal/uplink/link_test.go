package uplink

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/clocktest"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
)

func TestASeatsNextLinkTakesNoOrdersThatTheLastHadOutlived(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		links := NewLinks(Sender{Evidence: Evidence(t.TempDir())})
		last := links.Open(wire.Seat{})
		last.receive(wire.Orders{Revision: 9})
		links.Close(last)

		next := links.Open(wire.Seat{})
		next.receive(wire.Orders{Revision: 8, Run: "r1", Claimed: true})
		require.Empty(t, next.Orders().Run)
		next.receive(wire.Orders{Revision: 9, Run: "r2"})
		require.Equal(t, "r2", next.Orders().Run)

		clocktest.Pass(times.RememberEpoch)
		require.Empty(t, links.closed)
	})
}

func TestAnAnswerCountsUnlessItIsOlderThanItsReport(t *testing.T) {
	l := &Link{waiting: map[string]awaited{}}
	l.receive(wire.Orders{Revision: 5})
	answered, forget := l.await(&wire.Report{Token: "mine"})
	defer forget()

	l.receive(wire.Orders{Revision: 4, Token: "mine"})
	require.Empty(t, answered, "a replica that is behind has answered")
	l.receive(wire.Orders{Revision: 7, Run: "r2"})
	require.Empty(t, answered, "these orders answer nothing")
	l.receive(wire.Orders{Revision: 6, Token: "mine"})
	require.Len(t, answered, 1, "it was only overtaken")
	require.Equal(t, "r2", l.Orders().Run)
}
