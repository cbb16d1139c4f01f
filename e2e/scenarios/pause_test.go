package scenarios

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

// parking pauses a run as soon as a request is pending and no call is working.
const parking = "approval: {park_after: 0s}\n"

// keepBusy starts a call that needs no approval. Under parking, the run pauses
// when the test finishes that call, and so never races with a timer.
func keepBusy(turn *puppet.Turn) (finish func()) {
	turn.Update(puppet.Call("busy", "grep -r TODO"))
	return func() { turn.Update(puppet.Result("busy", "none")) }
}

// pauseOn pauses a new thread's r1, with a pending request for each command.
func pauseOn(t *testing.T, d *harness.Deployment, thread *harness.Thread, commands ...string) {
	t.Helper()
	turn := begin(d, thread, "work")
	finish := keepBusy(turn)
	for i, command := range commands {
		turn.Ask(fmt.Sprint("c", i+1), command)
		thread.AwaitPending(fmt.Sprint("q", i+1))
	}
	finish()
	requirePaused(t, thread, turn)
}

// requirePaused waits until r1 has paused, and given its process back.
func requirePaused(t *testing.T, thread *harness.Thread, turn *puppet.Turn) {
	t.Helper()
	thread.RequireEnd("r1", contracts.RunPaused)
	require.False(t, turn.Alive(), "the agent or its MCP server outlived the pause")
}

// requireNotPausing has dispatch decide on all that the agent has sent so far.
func requireNotPausing(t *testing.T, thread *harness.Thread, turn *puppet.Turn) {
	t.Helper()
	turn.Say("still working")
	thread.Await("agent.text")
	require.Empty(t, harness.All[*contracts.EnvironmentClosing](thread))
}

func TestAPauseClosesASiblingOnceAndEndsTheRunLast(t *testing.T) {
	d, thread := start(t, harness.Options{Config: parking + "execution: {cancel_grace: 10m, kill_grace: 10m, stop_timeout: 30m}"})
	turn := begin(d, thread, "work")
	turn.IgnoreCancel()
	turn.IgnoreTerm()
	ask := turn.Ask("c1", "make")
	turn.Update(puppet.Planned("c2", "ls"))

	require.Equal(t, "cancelled", ask.Outcome())
	awaitListed(t, d, thread, contracts.StatePending, "q1")
	turn.Update(puppet.Call("c2", "ls"))
	turn.Update(puppet.Result("c2", "aborted"))
	turn.EndCancelled()
	turn.AwaitTerm()
	turn.Update(puppet.Result("c2", "aborted again"))
	turn.Say("last words")
	turn.Crash("")

	requirePaused(t, thread, turn)
	require.Equal(t, "last words", thread.Reply("r1"))
	require.Equal(t, contracts.ToolNotExecuted, thread.AwaitResult("c1").Outcome)
	require.Equal(t, contracts.ToolNotExecuted, thread.AwaitResult("c2").Outcome)
	require.Len(t, harness.All[*contracts.ToolEnded](thread), 2)
	events := slices.DeleteFunc(slices.Clone(thread.Events()), func(e contracts.Event) bool { return e.Run != "r1" })
	require.EqualValues(t, "run.ended", events[len(events)-1].Type)
	require.Equal(t, contracts.StatusPaused, thread.Get().Status)
	require.Nil(t, thread.Lease())
	d.AwaitNoAgents()
}

func TestARunPausesThoughTheCancelFailsOrHangs(t *testing.T) {
	nothing := func(*puppet.Turn) {}
	for name, agent := range map[string]struct{ before, after func(*puppet.Turn) }{
		"ignored":      {nothing, (*puppet.Turn).AwaitCancel},
		"stdin closed": {(*puppet.Turn).CloseStdin, nothing},
		"error":        {nothing, func(turn *puppet.Turn) { turn.AwaitCancel(); turn.Fail("the cancel broke") }},
	} {
		t.Run(name, func(t *testing.T) {
			d, thread := start(t, harness.Options{Config: parking + "execution: {cancel_grace: 1s, kill_grace: 10m, stop_timeout: 30m}"})
			turn := begin(d, thread, "work")
			turn.IgnoreCancel()
			turn.IgnoreTerm()
			agent.before(turn)
			turn.Ask("c1", "make")
			turn.Update(puppet.Planned("c2", "ls"))
			agent.after(turn)

			turn.AwaitTerm()
			awaitListed(t, d, thread, contracts.StatePending, "q1")
			turn.Crash("")
			requirePaused(t, thread, turn)
			require.Equal(t, contracts.ToolNotExecuted, thread.AwaitResult("c2").Outcome)
			awaitListed(t, d, thread, contracts.StatePending, "q1")
		})
	}
}

// allowOneOfTwo leaves c1 allowed, and c2 past its park_after.
func allowOneOfTwo(t *testing.T, thread *harness.Thread, turn *puppet.Turn) {
	t.Helper()
	finish := keepBusy(turn)
	first, _ := turn.Ask("c1", "make"), turn.Ask("c2", "make install")
	thread.AwaitPending("q1")
	thread.AwaitPending("q2")
	thread.Answer("q1", contracts.Allow)
	require.Equal(t, "allow", first.Outcome())
	finish()
}

func TestAnAllowedCallKeepsItsRealResultThoughItOutlastsParkAfter(t *testing.T) {
	d, thread := start(t, harness.Options{Config: parking})
	turn := begin(d, thread, "work")
	allowOneOfTwo(t, thread, turn)
	requireNotPausing(t, thread, turn)

	turn.Update(puppet.Result("c1", "built"))
	requirePaused(t, thread, turn)
	require.Equal(t, &contracts.ToolEnded{Call: "c1", Outcome: contracts.ToolCompleted, Output: "built"}, thread.AwaitResult("c1"))
	require.Equal(t, contracts.ToolNotExecuted, thread.AwaitResult("c2").Outcome)
	awaitListed(t, d, thread, contracts.StatePending, "q2")
}

func TestAPauseDoesNotWaitForAnAgentThatBatchesItsApprovals(t *testing.T) {
	d, thread := start(t, harness.Options{Config: parking + "agents: {puppet: {batch_approvals: true}}"})
	turn := begin(d, thread, "work")
	allowOneOfTwo(t, thread, turn)
	requirePaused(t, thread, turn)
	require.Equal(t, contracts.ToolNotExecuted, thread.AwaitResult("c1").Outcome)
	awaitListed(t, d, thread, contracts.StatePending, "q2")

	thread.Answer("q2", contracts.Allow)
	turn = d.Puppet.Turn()
	runAllowed(t, thread, turn, "c3", "make")
	runAllowed(t, thread, turn, "c4", "make install")
	turn.End()
	thread.RequireEnd("r2", contracts.RunCompleted)
	require.Len(t, harness.All[*contracts.RequestRaised](thread), 2)
	requireIdle(t, thread)
}

func TestACallThatNeverFinishesHoldsAPauseUpOnlyUntilClosureTimeout(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "approval: {park_after: 0s, closure_timeout: 1s}"})
	turn := begin(d, thread, "work")
	shell := runLongCommand(thread, turn)
	turn.Ask("c2", "make")

	requirePaused(t, thread, turn)
	require.False(t, shell.Alive())
	require.Equal(t, contracts.ToolInterrupted, thread.AwaitResult("c1").Outcome)
}

func TestACallAllowedByPolicyKeepsItsResultWhenAQuestionOrToolPauses(t *testing.T) {
	for tool, arguments := range map[string]puppet.Object{contracts.AskPerson: {"question": "Go on?"}, weather.Name: {"city": "Oslo"}} {
		t.Run(tool, func(t *testing.T) {
			d, thread := start(t, harness.Options{Config: "approval: {park_after: 0s, rules: [{decision: allow, command: make}]}"})
			turn := beginWith(d, thread, weather)
			require.Equal(t, "allow", turn.Ask("c1", "make").Outcome())
			turn.Tools().Call("c2", tool, arguments)
			thread.AwaitPending("q2")
			requireNotPausing(t, thread, turn)

			turn.Update(puppet.Result("c1", "built"))
			requirePaused(t, thread, turn)
			require.Equal(t, &contracts.ToolEnded{Call: "c1", Outcome: contracts.ToolCompleted, Output: "built"}, thread.AwaitResult("c1"))
			awaitListed(t, d, thread, contracts.StatePending, "q2")
		})
	}
}

func TestAStopCancelsThePausedRequests(t *testing.T) {
	d, thread := start(t, harness.Options{Config: parking})
	pauseOn(t, d, thread, "make")
	thread.Send("queued")
	require.Equal(t, contracts.StatusPaused, thread.Get().Status)

	requireStopped(t, thread, thread.Stop())
	require.Equal(t, contracts.RequestCancelled, thread.AwaitSettled("q1").Outcome)
	requireRefused(t, thread, &contracts.Answer{Request: "q1", Decision: contracts.Allow}, contracts.CodeAlreadySettled, "stopped")
	requireHeld(t, thread, contracts.StatusIdle, "queued")
	awaitListed(t, d, thread, contracts.StatePending)

	thread.Do(new(contracts.Resume))
	complete(t, d, thread, "r2", "queued")
}

func TestASteerTakesThePlaceOfThePausedRequests(t *testing.T) {
	d, thread := start(t, harness.Options{Config: parking})
	pauseOn(t, d, thread, "make")
	thread.Send("queued")
	thread.SendAs(contracts.ModeSteer, "instead")

	complete(t, d, thread, "r2", "instead")
	require.Equal(t, contracts.RequestCancelled, thread.AwaitSettled("q1").Outcome)
	complete(t, d, thread, "r3", "queued")
	requireIdle(t, thread)
}
