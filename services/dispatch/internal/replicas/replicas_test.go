package replicas

import (
	"fmt"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/natstest"
)

const families = 3000

// share returns the families that a replica takes for its own.
func share(g *Group) map[int]bool {
	own := map[int]bool{}
	for n := range families {
		if g.Has(contracts.Ref{Project: "p", Thread: fmt.Sprint("t", n)}) {
			own[n] = true
		}
	}
	return own
}

// join returns replicas that have heard each other once, and send no heartbeats.
func join(t *testing.T, names ...string) (groups []*Group) {
	t.Helper()
	conn := natstest.Bus(t, natstest.Server(t)).Conn
	for _, name := range names {
		g, err := Join(conn, slog.New(slog.DiscardHandler))
		require.NoError(t, err)
		require.NoError(t, g.sub.Unsubscribe())
		g.self = name
		for _, peer := range names {
			g.hear(peer)
		}
		groups = append(groups, g)
	}
	return groups
}

func TestEachFamilyHasOneReplicaAndOnlyALeaversShareMoves(t *testing.T) {
	groups := join(t, "a", "b", "c")
	owners := map[int]int{}
	for _, g := range groups {
		require.InEpsilon(t, families/3, len(share(g)), 0.1)
		for n := range share(g) {
			owners[n]++
			require.Equal(t, 1, owners[n])
		}
	}
	require.Len(t, owners, families)

	a, b := groups[0], groups[1]
	before := share(a)
	a.hear("c" + goodbye)
	b.hear("c" + goodbye)
	require.Len(t, a.Lost(), 1)
	require.Subset(t, share(a), before)
	require.Equal(t, families, len(share(a))+len(share(b)))
}

func TestAPeerIsLostOnlyAfterSeveralMissedHeartbeatsInARow(t *testing.T) {
	a := join(t, "a", "b")[0]
	for range 2 {
		a.hear("b")
		for range mostMissed - 1 {
			a.countSilence()
		}
	}
	require.Empty(t, a.Lost())
	require.Less(t, len(share(a)), families)

	a.countSilence()
	require.Len(t, a.Lost(), 1)
	require.Len(t, share(a), families)
}
