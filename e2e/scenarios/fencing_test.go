package scenarios

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

func TestALostNodeKillsItsAgentsAndChangesNothingWhenItReturns(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*harness.Deployment) (lose, regain func()){
		"frozen": func(d *harness.Deployment) (lose, regain func()) { return d.Node.Freeze, d.Node.Thaw },
		"cut off": func(d *harness.Deployment) (lose, regain func()) {
			link := d.Link(d.Node)
			return link.Silence, link.Mend
		},
	} {
		t.Run(name, func(t *testing.T) {
			d, thread := start(t, harness.Options{Config: mortal})
			lose, regain := prepare(d)
			old := begin(d, thread, "work")
			old.IgnoreTerm()
			shell, lost := runLongCommand(thread, old), thread.Lease().Node
			d.Add("execution")

			lose()
			old.Say("too late")
			thread.RequireEnd("r1", contracts.RunAbandoned)
			require.False(t, old.Alive() || shell.Alive())

			// The thread moves, and is in the middle of a Stop, so that it has all that the old node could spoil.
			thread.Do(new(contracts.Recover))
			turn := begin(d, thread, "go on")
			stop := holdStop(thread, turn)
			seq, lease, marker := thread.Get().Seq, thread.Lease(), thread.Marker()
			require.NotNil(t, marker)

			regain()
			awaitEmptyNode(t, d, lost)
			d.Node.Stop()
			require.Equal(t, seq, thread.Get().Seq)
			require.Equal(t, lease, thread.Lease())
			require.Equal(t, marker, thread.Marker())
			require.Contains(t, thread.Work(), "belay.work.pool.default.default.main.r2")
			require.True(t, turn.Alive())
			turn.EndCancelled()
			requireStopped(t, thread, stop)
		})
	}
}

func TestANodeThatIsCutOffAfterItsClaimTakesNoLeaseAndStartsNoAgentWhenItReturns(t *testing.T) {
	d, thread := start(t, harness.Options{Config: mortal})
	link := d.Link(d.Node)
	name := onlyNode(t, d)
	writes, err := d.Conn.SubscribeSync("$KV." + contracts.BucketLeases + ".>")
	require.NoError(t, err)
	// The grant gets through, and the node's next word, which is about the lease, does not.
	link.SilenceAt("KV_" + contracts.BucketLeases)
	thread.Send("work")
	thread.RequireEnd("r1", contracts.RunAbandoned)
	thread.Do(new(contracts.Recover))

	link.Mend()
	awaitEmptyNode(t, d, name)
	seen := received(t, writes)
	require.NotEmpty(t, seen, "recover removes the lease")
	for _, write := range seen {
		require.Empty(t, string(write.Data), "the only writes are removals")
	}
	require.Nil(t, thread.Lease())
	require.Empty(t, d.Puppet.Processes())
}

func TestARestartedNodeLiftsTheQuarantineOfEveryTreeThatItHad(t *testing.T) {
	d, thread := start(t, harness.Options{Config: mortal})
	busy := d.Thread("busy", "puppet")
	begin(d, busy, "work").Shell("sleep 600")
	parent := begin(d, thread, "delegate")
	tools := parent.Tools()
	for _, task := range []string{"c1", "c2"} {
		endWith(delegate(t, d, tools, task), "done")
		tools.Tasks("wait_task", about(task))()
	}
	parent.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
	d.Node.Kill()
	thread.Await("thread.quarantined", harness.OfChild("c2"))
	busy.Await("thread.quarantined")
	// The operator's word for one child takes nothing from the others.
	thread.Do(&contracts.Recover{Header: contracts.Header{Child: "c1"}})

	d.Node.Start()
	proof := harness.Await[*contracts.RunStarted](thread).Isolation
	require.Equal(t, proof, harness.Await[*contracts.ThreadRecovered](busy).Proof)
	require.Equal(t, proof, harness.Await[*contracts.ThreadRecovered](thread, harness.OfChild("")).Proof)
	require.Equal(t, proof, harness.Await[*contracts.ThreadRecovered](thread, harness.OfChild("c2")).Proof)
	require.Nil(t, thread.Lease())
	require.Nil(t, busy.Lease())
	converse(t, d, busy, "r2", "go on")
}

func onlyNode(t *testing.T, d *harness.Deployment) string {
	t.Helper()
	nodes, err := d.Client.Nodes(t.Context())
	require.NoError(t, err)
	require.Len(t, nodes, 1)
	return nodes[0].Name
}

// awaitEmptyNode waits until a node is alive, and has said all about its environments.
func awaitEmptyNode(t *testing.T, d *harness.Deployment, name string) {
	t.Helper()
	d.Until("the node is back, with no environment", func() bool {
		nodes, err := d.Client.Nodes(t.Context())
		require.NoError(t, err)
		for _, n := range nodes {
			if n.Name == name {
				return n.Alive && n.Environments == 0
			}
		}
		return false
	})
}
