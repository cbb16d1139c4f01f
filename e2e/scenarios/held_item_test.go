package scenarios

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/wire"
)

// awaitOnlyItem waits until a thread has no work item but that of the run which opened its environment.
func awaitOnlyItem(d *harness.Deployment, thread *harness.Thread, run string) {
	d.Until("only the item of "+run+" is left", func() bool {
		work := thread.Work()
		return len(work) == 1 && strings.HasSuffix(work[0], "."+run)
	})
}

func TestAnEnvironmentHasOneWorkItemUntilItsTeardownIsReported(t *testing.T) {
	d, thread := start(t, harness.Options{Secured: true, Config: patient})
	converse(t, d, thread, "r1", "first")
	converse(t, d, thread, "r2", "second")
	require.EqualValues(t, 1, d.Streams()[contracts.StreamRuns].LastSeq, "a warm run has no item")

	d.Node.Freeze()
	stop := thread.Stop()
	require.NotNil(t, thread.Marker())
	require.NotNil(t, thread.Lease())
	require.Equal(t, []string{"belay.work.pool.default.default.main.r1"}, thread.Work())
	d.Node.Thaw()
	requireStopped(t, thread, stop)
	d.Until("the item is acked", func() bool { return len(thread.Work()) == 0 })
}

func TestAnItemThatIsDeliveredAgainStaysForAsLongAsItsEnvironment(t *testing.T) {
	for _, taker := range []string{"its own node", "another node"} {
		t.Run(taker, func(t *testing.T) {
			d, thread := start(t, harness.Options{})
			converse(t, d, thread, "r1", "first")
			// A copy in a node's own queue is a second delivery that goes where the test wants it.
			node := thread.Get().Node
			if taker == "another node" {
				d.Add("execution")
				nodes, err := d.Client.Nodes(t.Context())
				require.NoError(t, err)
				for _, other := range nodes {
					if other.Name != thread.Get().Node {
						node = other.Name
					}
				}
			}
			issue(t, d, wire.Work{Seat: wire.Seat{Ref: thread.Ref}, Run: "r1", Node: node, Revision: 1})
			d.Until("the node has held the item, or given it back", func() bool {
				queue, err := d.JS.Consumer(t.Context(), contracts.StreamRuns, wire.NodeConsumer(node))
				if taker == "another node" {
					return err == nil && queue.CachedInfo().NumRedelivered > 0
				}
				return err == nil && queue.CachedInfo().NumAckPending > 0
			})

			converse(t, d, thread, "r2", "second")
			require.Len(t, thread.Work(), 2)
			requireStopped(t, thread, thread.Stop())
			d.Until("both are acked", func() bool { return len(thread.Work()) == 0 })
		})
	}
}

// The dispatch of the first release issued these.
func TestTheItemsOfAWarmRunAndOfAnIdleTeardownAreStillDone(t *testing.T) {
	d, thread := start(t, harness.Options{})
	converse(t, d, thread, "r1", "first")
	seat, node := wire.Seat{Ref: thread.Ref}, thread.Get().Node

	turn := begin(d, thread, "second")
	issue(t, d, wire.Work{Seat: seat, Run: "r2", Node: node, Revision: 1})
	turn.End()
	awaitOnlyItem(d, thread, "r1")

	issue(t, d, wire.Work{Seat: seat, Epoch: 1, Node: node, Revision: 1})
	thread.Await("environment.released")
	d.Until("all are acked", func() bool { return len(thread.Work()) == 0 })
}

func TestAnIdleEnvironmentAsksForTheOrdersThatItHasMissed(t *testing.T) {
	d, thread := start(t, harness.Options{})
	link := d.Link(d.Node)
	first := converse(t, d, thread, "r1", "first")
	link.Cut()
	thread.Send("second")
	link.Mend()
	complete(t, d, thread, "r2", "second")
	require.True(t, first.Alive())
}

func TestAnIdleEnvironmentAsksForItsOrdersThoughItsConnectionHolds(t *testing.T) {
	d, thread := start(t, harness.Options{})
	link := d.Link(d.Dispatch)
	first := converse(t, d, thread, "r1", "first")
	link.Withhold("PUB belay.orders.") // The answer to a report goes to another subject.
	thread.Send("second")
	complete(t, d, thread, "r2", "second")
	require.True(t, first.Alive())
}

func TestAskingForOrdersDoesNotKeepAnEnvironmentWarm(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "execution: {idle_timeout: 3s, stop_timeout: 3s, cancel_grace: 200ms, kill_grace: 200ms}"})
	converse(t, d, thread, "r1", "first")
	require.Equal(t, contracts.CloseIdle, harness.Await[*contracts.EnvironmentClosing](thread).Reason)
}

func issue(t *testing.T, d *harness.Deployment, work wire.Work) {
	t.Helper()
	msg, err := bus.Message(work.Subject(), work)
	require.NoError(t, err)
	_, err = d.JS.PublishMsg(t.Context(), msg)
	require.NoError(t, err)
}
