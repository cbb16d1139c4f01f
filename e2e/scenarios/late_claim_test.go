package scenarios

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/wire"
)

// A claim is sent until it is answered, so a copy can be decided after the node has
// been refused and has given the item back.
func TestADrainedNodeCarriesOutARunThatALateCopyOfItsClaimHasWon(t *testing.T) {
	t.Parallel()
	d := harness.Start(t, harness.Options{})
	only := func() contracts.Node {
		nodes, err := d.Client.Nodes(t.Context())
		require.NoError(t, err)
		return nodes[0].Node
	}
	d.Node.Stop()
	require.NoError(t, d.Client.Drain(t.Context(), only().Name))
	d.Node.Start()

	node, thread := only(), d.Thread("main", "puppet")
	thread.Send("hello")
	claim, err := bus.Message(wire.InboxSubject(wire.FromNode, thread.Ref, node.Name), wire.Report{
		Incarnation: node.Incarnation, Claim: &wire.Claim{Run: "r1", Isolation: node.Isolation, StopTimeout: time.Minute},
	})
	require.NoError(t, err)
	require.NoError(t, d.Conn.PublishMsg(claim))
	require.Equal(t, node.Name, harness.Await[*contracts.RunStarted](thread).Node)

	d.Add("execution")
	d.Puppet.Turn().End()
	thread.RequireEnd("r1", contracts.RunCompleted)
}
