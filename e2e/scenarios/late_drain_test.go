package scenarios

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/bus"
)

// While it stays, dispatch does not count the node as one that threads can move to.
func TestALiveNodeRemovesTheDrainOfItsEarlierShutdown(t *testing.T) {
	t.Parallel()
	d := harness.Start(t, harness.Options{})
	nodes, err := d.Client.Nodes(t.Context())
	require.NoError(t, err)
	name, drains := nodes[0].Name, bus.NewBucket[contracts.Drain](bus.Over(d.JS), contracts.BucketDrains)
	require.NoError(t, drains.Set(t.Context(), name, 0, &contracts.Drain{Node: name, Pool: nodes[0].Pool, Shutdown: true}))
	d.Until("the drain is gone", func() bool {
		drain, err := drains.Get(t.Context(), name)
		return err == nil && drain == nil
	})
}
