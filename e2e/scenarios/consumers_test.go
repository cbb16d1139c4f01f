package scenarios

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/pkg/bus"
	"github.com/belay-run/belay/pkg/wire"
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
	inbox, err := d.JS.Stream(t.Context(), contracts.StreamInbox)
	require.NoError(t, err)
	var names []string
	d.Until("each partition, and the strays, have a consumer", func() bool {
		names = nil
		for name := range inbox.ConsumerNames(t.Context()).Name() {
			names = append(names, name)
		}
		return len(names) == bus.Partitions+1
	})
	for _, name := range names {
		require.NoError(t, inbox.DeleteConsumer(t.Context(), name))
	}
	require.NoError(t, d.JS.DeleteConsumer(t.Context(), contracts.StreamRequests, "approval"))

	begin(d, thread, "second").Ask("c1", "make")
	thread.AwaitPending("q1")
}
