package scenarios

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/wire"
)

func TestANodesDeletedConsumersAreMadeAgain(t *testing.T) {
	d, thread := start(t, harness.Options{Secured: true, Config: mortal})
	converse(t, d, thread, "r1", "first")
	requireStopped(t, thread, thread.Stop())
	for _, name := range []string{wire.NodeConsumer(harness.NodeName(0)), wire.PoolConsumer(contracts.DefaultPool)} {
		require.NoError(t, d.JS.DeleteConsumer(t.Context(), contracts.StreamRuns, name))
	}

	// The first comes by the node's own queue, and the second by its pool's.
	converse(t, d, thread, "r2", "second")
	converse(t, d, d.Thread("newcomer", "puppet"), "r1", "third")
}

func TestTheServicesMakeTheirOwnDeletedConsumersAgain(t *testing.T) {
	d, thread := start(t, harness.Options{Secured: true})
	converse(t, d, thread, "r1", "first")
	require.NoError(t, d.JS.DeleteConsumer(t.Context(), contracts.StreamInbox, "dispatch"))
	require.NoError(t, d.JS.DeleteConsumer(t.Context(), contracts.StreamRequests, "approval"))

	begin(d, thread, "second").Ask("c1", "make")
	thread.AwaitPending("q1")
}
