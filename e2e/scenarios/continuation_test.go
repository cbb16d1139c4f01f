package scenarios

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

// runAllowed makes a call that is allowed with no word from the test.
func runAllowed(t *testing.T, thread *harness.Thread, turn *puppet.Turn, call, command string) {
	t.Helper()
	require.Equal(t, "allow", turn.Ask(call, command).Outcome())
	turn.Update(puppet.Result(call, "done"))
	require.Equal(t, contracts.ToolCompleted, thread.AwaitResult(call).Outcome)
}

func TestACarriedApprovalCoversTheExactCallOnce(t *testing.T) {
	d, thread := start(t, harness.Options{Config: parking, Puppet: puppet.Traits{Resume: true}})
	pauseOn(t, d, thread, "make install")
	thread.Answer("q1", contracts.Allow)
	turn := d.Puppet.Turn()
	require.Equal(t, "session-1", turn.Session)
	require.Contains(t, turn.Text(), "make install")
	require.Contains(t, turn.Text(), "has not run")
	keepBusy(turn)

	turn.Ask("c2", "make install PREFIX=/")
	require.Equal(t, "c2", thread.AwaitPending("q2").Call)
	runAllowed(t, thread, turn, "c3", "make install")
	turn.Ask("c4", "make install")
	require.Equal(t, "c4", thread.AwaitPending("q3").Call)
}

func TestACarriedApprovalEndsWithItsContinuation(t *testing.T) {
	d, thread := start(t, harness.Options{Config: parking})
	pauseOn(t, d, thread, "make")
	thread.Answer("q1", contracts.Allow)
	d.Puppet.Turn().End()
	require.Equal(t, "q1", harness.Await[*contracts.RequestDropped](thread).Request)

	begin(d, thread, "more work").Ask("c2", "make")
	require.Equal(t, "c2", thread.AwaitPending("q2").Call)
}

func TestACarriedDenialReachesTheAgentWithItsReason(t *testing.T) {
	d, thread := start(t, harness.Options{Config: parking})
	pauseOn(t, d, thread, "make")
	thread.Do(&contracts.Answer{Request: "q1", Decision: contracts.Deny, Reason: "not on a Friday"})

	turn := d.Puppet.Turn()
	require.Contains(t, turn.Text(), "not on a Friday")
	require.Equal(t, "deny", turn.Ask("c2", "make").Outcome())
	turn.End()
	require.Equal(t, contracts.ToolDenied, thread.AwaitResult("c2").Outcome)
	requireIdle(t, thread)
}

func TestARequestAskedAgainKeepsItsOldPlace(t *testing.T) {
	d, thread := start(t, harness.Options{Config: parking})
	pauseOn(t, d, thread, "one", "two", "three")
	thread.Answer("q1", contracts.Deny)
	turn := d.Puppet.Turn()
	keepBusy(turn)
	turn.Ask("c4", "four")
	thread.AwaitPending("q4")

	again := turn.Ask("c5", "two")
	require.Equal(t, "q2", harness.Await[*contracts.RequestRepeated](thread).Request)
	awaitListed(t, d, thread, contracts.StatePending, "q2", "q3", "q4")
	thread.Answer("q2", contracts.Allow)
	require.Equal(t, "allow", again.Outcome())
}

func TestARequestNotAskedAgainLeavesTheThreadPaused(t *testing.T) {
	d, thread := start(t, harness.Options{Config: parking})
	pauseOn(t, d, thread, "one", "two")
	thread.Answer("q1", contracts.Deny)
	d.Puppet.Turn().End()
	thread.Await("run.ended", harness.InRun("r2"))
	require.Equal(t, contracts.StatusPaused, thread.Get().Status)
	awaitListed(t, d, thread, contracts.StatePending, "q2")

	thread.Answer("q2", contracts.Allow)
	runAllowed(t, thread, d.Puppet.Turn(), "c3", "two")
}

func TestAnAnswerDuringThePausesTeardownIsCarried(t *testing.T) {
	d, thread := start(t, harness.Options{Config: parking + patient})
	turn := begin(d, thread, "work")
	turn.IgnoreCancel()
	require.Equal(t, "cancelled", turn.Ask("c1", "make").Outcome())
	thread.Answer("q1", contracts.Allow)
	turn.EndCancelled()
	requirePaused(t, thread, turn)
	require.Equal(t, contracts.ToolNotExecuted, thread.AwaitResult("c1").Outcome)

	turn = d.Puppet.Turn()
	require.True(t, turn.Alone)
	runAllowed(t, thread, turn, "c2", "make")
}

func TestAnAnswerDuringAContinuationIsUsedThereOrStartsAnother(t *testing.T) {
	d, thread := start(t, harness.Options{Config: parking})
	pauseOn(t, d, thread, "make one", "make two", "make three")
	thread.Answer("q1", contracts.Allow)
	turn := d.Puppet.Turn()
	thread.Answer("q2", contracts.Allow)
	thread.Answer("q3", contracts.Allow)
	runAllowed(t, thread, turn, "c4", "make one")
	runAllowed(t, thread, turn, "c5", "make two")
	turn.End()

	turn = d.Puppet.Turn()
	require.Contains(t, turn.Text(), "make three")
	require.NotContains(t, turn.Text(), "make two")
	runAllowed(t, thread, turn, "c6", "make three")
	turn.End()
	thread.RequireEnd("r3", contracts.RunCompleted)
	requireIdle(t, thread)
}

func TestAPausedRequestSurvivesARestartOfEverything(t *testing.T) {
	d, thread := start(t, harness.Options{Config: parking, SyncAlways: true})
	thread.Setup.Agent = "shell"
	thread.Send("echo ran >> log; cat log")
	thread.RequireEnd("r1", contracts.RunPaused)
	d.AwaitNoAgents()
	d.Outage(func() {})

	awaitListed(t, d, thread, contracts.StatePending, "q1")
	thread.Answer("q1", contracts.Allow)
	thread.RequireEnd("r2", contracts.RunCompleted)
	require.Equal(t, "ran\n", thread.Reply("r2"))
	requireIdle(t, thread)
}

func TestAnAnswerIsRefusedWithTheReasonIfARestartTookAnAgentAtWork(t *testing.T) {
	d, thread := start(t, harness.Options{SyncAlways: true})
	turn := begin(d, thread, "work")
	turn.Update(puppet.Call("c0", "sleep 600"))
	turn.Ask("c1", "make")
	thread.AwaitPending("q1")
	d.Outage(func() {})

	settled := thread.AwaitSettled("q1")
	require.Equal(t, contracts.RequestCancelled, settled.Outcome)
	require.NotEmpty(t, settled.Reason)
	requireRefused(t, thread, &contracts.Answer{Request: "q1", Decision: contracts.Allow}, contracts.CodeAlreadySettled, settled.Reason)
	require.Equal(t, contracts.ToolNotExecuted, thread.AwaitResult("c1").Outcome)
	thread.Await("thread.recovered")
}
