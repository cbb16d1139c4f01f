package scenarios

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

func TestAStopFailsIfTheNodeDiesAndNothingEntersTheEnvironment(t *testing.T) {
	d, thread := start(t, harness.Options{Config: mortal})
	turn := begin(d, thread, "work")
	d.Add("execution")
	turn.IgnoreCancel()
	thread.SendAs(contracts.ModeRestart, "instead")
	turn.AwaitCancel()
	stop := thread.Stop()

	d.Node.Kill()
	require.Equal(t, contracts.StopFailed, thread.AwaitStop(stop).Outcome)
	thread.RequireEnd("r1", contracts.RunAbandoned)
	requireHeld(t, thread, contracts.StatusQuarantined, "instead")
	require.NotNil(t, thread.Lease())

	require.Equal(t, contracts.StopFailed, thread.AwaitStop(thread.Stop()).Outcome)
	require.Equal(t, contracts.CodeQuarantined, thread.Try(&contracts.Send{Text: "now", Mode: contracts.ModeSteer}).Code)
	thread.Send("later")
	require.Equal(t, []string{"instead", "later"}, thread.Queue())
	require.Len(t, harness.All[*contracts.RunDispatched](thread), 1)
	require.Equal(t, []string{"work"}, d.Puppet.Prompts())
}

func TestAQuarantineLiftsWhenTheNodeReturnsWithProof(t *testing.T) {
	d, thread := start(t, harness.Options{})
	turn := begin(d, thread, "work")
	keepBusy(turn)
	turn.Ask("c1", "make")
	thread.AwaitPending("q1")
	d.Node.Kill()
	d.Node.Start()

	thread.RequireEnd("r1", contracts.RunAbandoned)
	require.Equal(t, contracts.RequestCancelled, harness.Await[*contracts.RequestSettled](thread).Outcome)
	require.Equal(t, harness.Await[*contracts.RunStarted](thread).Isolation, harness.Await[*contracts.ThreadRecovered](thread).Proof)
	require.False(t, turn.Alive())
	require.Nil(t, thread.Lease())
	requireHeld(t, thread, contracts.StatusIdle)
	converse(t, d, thread, "r2", "go on")
	require.Len(t, d.Puppet.Prompts(), 2, "the abandoned message is not sent again")
}

func TestAFrozenNodesAgentsAreDeadBeforeTheirRunsAreAbandoned(t *testing.T) {
	d, thread := start(t, harness.Options{Config: mortal})
	turn := begin(d, thread, "work")
	turn.IgnoreTerm()
	shell := runLongCommand(thread, turn)

	d.Node.Freeze()
	thread.RequireEnd("r1", contracts.RunAbandoned)
	require.False(t, turn.Alive())
	require.False(t, shell.Alive())
	requireHeld(t, thread, contracts.StatusQuarantined)

	d.Node.Thaw()
	require.NotEqual(t, contracts.ProofOperator, harness.Await[*contracts.ThreadRecovered](thread).Proof)
	converse(t, d, thread, "r2", "go on")
}

func TestATeardownPastStopTimeoutQuarantinesUntilItEnds(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "execution: {cancel_grace: 10m, stop_timeout: 1s}"})
	turn := begin(d, thread, "work")
	settled := thread.AwaitStop(holdStop(thread, turn))
	require.Equal(t, contracts.StopFailed, settled.Outcome)
	require.Contains(t, settled.Detail, "1s")
	thread.RequireEnd("r1", contracts.RunAbandoned)

	thread.Send("go on")
	require.Equal(t, contracts.StatusQuarantined, thread.Get().Status)
	turn.Say("too late")
	turn.EndCancelled()
	thread.Await("thread.recovered")
	require.True(t, complete(t, d, thread, "r2", "go on").Alone)
	require.Empty(t, thread.Reply("r1"))
}

func TestRecoverMovesAThreadOffALostNode(t *testing.T) {
	d, thread := start(t, harness.Options{Config: mortal})
	begin(d, thread, "work")
	lost := thread.Lease().Node
	require.Equal(t, contracts.CodeInvalid, thread.Try(new(contracts.Recover)).Code)
	d.Node.Kill()
	d.Add("execution")
	thread.Await("thread.quarantined")

	thread.Do(&contracts.Recover{Header: contracts.Header{Actor: "ann"}})
	recovered := thread.Await("thread.recovered")
	require.Equal(t, "ann", recovered.Actor)
	loss := recovered.Data.(*contracts.ThreadRecovered).Lost
	require.Contains(t, loss, "run r1 was abandoned")
	require.Equal(t, &contracts.ThreadRecovered{Epoch: 1, Proof: contracts.ProofOperator, LeftNode: lost, Lost: loss}, recovered.Data)
	require.Nil(t, thread.Lease())

	converse(t, d, thread, "r2", "go on")
	require.NotEqual(t, lost, thread.Lease().Node)
	awaitOnlyItem(d, thread, "r2")
}

func TestANodeThatIsShutDownTearsDownAndQuarantinesNothing(t *testing.T) {
	d, thread := start(t, harness.Options{})
	warm := d.Thread("warm", "puppet")
	idle := converse(t, d, warm, "r1", "hello")
	turn := begin(d, thread, "work")
	shell := runLongCommand(thread, turn)

	d.Node.Stop()
	require.False(t, idle.Alive() || turn.Alive() || shell.Alive())
	require.Contains(t, turn.Methods(), "session/cancel")
	require.Contains(t, thread.RequireEnd("r1", contracts.RunFailed).Error, "shut down")
	require.Equal(t, contracts.ToolInterrupted, thread.AwaitResult("c1").Outcome)
	require.Nil(t, thread.Lease())
	require.Nil(t, warm.Lease())
	requireHeld(t, thread, contracts.StatusIdle)
	requireIdle(t, warm)

	thread.Send("go on")
	d.Node.Start()
	complete(t, d, thread, "r2", "go on")
	require.Empty(t, harness.All[*contracts.ThreadQuarantined](thread))
	require.Empty(t, harness.All[*contracts.ThreadQuarantined](warm))
}

func TestAPublishersOrderSurvivesTheDeathOfADispatchReplica(t *testing.T) {
	d, thread := start(t, harness.Options{Monitor: true})
	turn := begin(d, thread, "work")
	owner := addReplica(t, d, thread)

	const count = 200
	var sent []string
	for i := range count {
		sent = append(sent, strconv.Itoa(i))
		// Without an id, only the inbox can tell a redelivery from a new message.
		require.NoError(t, d.Conn.Publish("belay.cmd.default.main.send", fmt.Appendf(nil, `{"text": "%d"}`, i)))
		if i == count/2 {
			awaitQueued(thread, "0")
			owner.Kill()
		}
	}
	awaitQueued(thread, sent[count-1])
	require.Equal(t, sent, thread.Queue())
	requireStopped(t, thread, thread.Stop())
	require.False(t, turn.Alive())
}

func awaitQueued(thread *harness.Thread, text string) {
	thread.Await("message.queued", harness.Where(func(m *contracts.MessageQueued) bool { return m.Text == text }))
}
