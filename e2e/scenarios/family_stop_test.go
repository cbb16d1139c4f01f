package scenarios

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

func stopOf(child string) *contracts.Stop {
	return &contracts.Stop{Header: contracts.Header{Child: child}}
}

func TestAStopOfTheParentSparesAPersonsRunOnAChild(t *testing.T) {
	d, thread := start(t, harness.Options{})
	parent := begin(d, thread, "work")
	parent.Tools().As(parent.Spawn("painter")).Call("colour", contracts.AskPerson, puppet.Object{"question": "Which colour?"})
	thread.AwaitPending("q1")
	thread.SendTo("c1", "a word with you")
	aside := d.Puppet.Turn()
	answer := aside.Tools().Use(contracts.AskPerson, puppet.Object{"question": "Which word?"})
	thread.AwaitPending("q2")
	require.Equal(t, "c1", thread.Get().Requests[0].Child)

	requireStopped(t, thread, thread.Stop())
	require.False(t, parent.Alive())
	thread.RequireChildEnd("c1", contracts.ChildStopped)
	require.Equal(t, contracts.RequestCancelled, thread.AwaitSettled("q1").Outcome)
	require.Equal(t, contracts.ToolInterrupted, thread.AwaitResult("colour").Outcome)
	awaitListed(t, d, thread, contracts.StatePending, "q2")

	thread.Do(&contracts.Answer{Request: "q2", Value: `"tangerine"`})
	require.Equal(t, "tangerine", answer().Text)
	aside.End()
	thread.RequireEnd("r2", contracts.RunCompleted)
	require.NotContains(t, aside.Methods(), "session/cancel")
}

func TestAStopEndsAWholeFamilyAndItsLateChildrenForGood(t *testing.T) {
	// The node has room for one of each depth, so the sibling is left about to start.
	d, thread := start(t, harness.Options{Config: "execution: {max_environments: 1, cancel_grace: 10m, stop_timeout: 20m}"})
	parent := begin(d, thread, "work")
	tools := parent.Tools()
	child := delegate(t, d, tools, "plan")
	grandchild := delegate(t, d, child.Tools(), "build")
	shell := grandchild.Shell("sleep 600")
	require.Equal(t, "c3", tools.StartTask("puppet", "sibling"))

	stop := holdStop(thread, parent)
	requireToolError(t, tools, "start_task", puppet.Object{"agent": "puppet", "prompt": "too late"}, "being ended")
	parent.Spawn("late subagent").Update(puppet.Call("late", "make"))
	parent.EndCancelled()
	requireStopped(t, thread, stop)
	require.False(t, parent.Alive() || child.Alive() || grandchild.Alive() || shell.Alive())
	children := thread.Get().Children
	require.NotEmpty(t, children)
	for _, c := range children {
		require.Equal(t, contracts.ChildStopped, c.Outcome, c.Title)
		require.Less(t, thread.Await("child.ended", harness.OfChild(c.Child)).Seq, thread.Await("stop.settled").Seq, c.Title)
	}

	d.Outage(func() {})
	require.Equal(t, stop, thread.Do(&contracts.Stop{Header: contracts.Header{ID: stop.ID}}))
	converse(t, d, thread, "r5", "go on")
	awaitOnlyItem(d, thread, "r5")
	requireIdle(t, thread)
	require.Len(t, d.Puppet.Processes(), 4)
}

func TestAStopThatRacesWithStartingTasksLeavesNone(t *testing.T) {
	d, thread := start(t, harness.Options{})
	tools := begin(d, thread, "work").Tools()
	for _, call := range []string{"one", "two", "three", "four"} {
		tools.Call(call, "start_task", puppet.Object{"agent": "puppet", "prompt": call})
	}
	thread.Await("run.started", harness.OfChild("c1"))

	requireStopped(t, thread, thread.Stop())
	d.AwaitNoAgents()
	children := thread.Get().Children
	require.NotEmpty(t, children)
	for _, c := range children {
		require.Equal(t, contracts.ChildStopped, c.Outcome, c.Title)
	}
	d.Until("no work is left", func() bool { return len(thread.Work()) == 0 })
}

func TestAStopOfAChildCoversItsSubtreeOnly(t *testing.T) {
	d, thread := start(t, harness.Options{})
	parent := begin(d, thread, "work")
	tools := parent.Tools()
	child := delegate(t, d, tools, "plan")
	grandchild := delegate(t, d, child.Tools(), "build")
	sibling := delegate(t, d, tools, "review")

	requireStopped(t, thread, thread.Do(stopOf("c1")))
	require.False(t, child.Alive() || grandchild.Alive())
	require.False(t, thread.Get().Held)
	endWith(sibling, "fine")
	want := []puppet.Task{{Task: "c1", Status: "stopped"}, {Task: "c3", Status: "completed", Result: "fine"}}
	require.Equal(t, want, tools.Tasks("wait_task", puppet.Object{})())
	require.NotContains(t, parent.Methods(), "session/cancel")
}

func TestAStopOfALiveSubagentOrAnUnknownChildIsRefused(t *testing.T) {
	d, thread := start(t, harness.Options{})
	turn, sub, ask := askInBackground(t, d, thread)
	refused := thread.Try(stopOf("c1"))
	require.Equal(t, contracts.CodeUnsupported, refused.Code)
	require.Contains(t, refused.Detail, "stop the parent")
	for _, cmd := range []contracts.Command{stopOf("c9"), &contracts.Send{Header: contracts.Header{Child: "c9"}, Text: "hello"}} {
		refused = thread.Try(cmd)
		require.Equal(t, contracts.CodeNotFound, refused.Code)
		require.Contains(t, refused.Detail, "c9")
	}

	thread.Answer("q1", contracts.Deny)
	require.Equal(t, "deny", ask.Outcome())
	sub.End()
	thread.RequireChildEnd("c1", contracts.ChildCompleted)
	require.Equal(t, contracts.StopNotRunning, thread.AwaitStop(thread.Do(stopOf("c1"))).Outcome)
	require.True(t, turn.Alive())
}

// stopSlowFamily returns when only the task c1 keeps a Stop of the root from settling.
func stopSlowFamily(t *testing.T, d *harness.Deployment, thread *harness.Thread) (contracts.Receipt, *puppet.Turn) {
	t.Helper()
	task := delegate(t, d, begin(d, thread, "work").Tools(), "slow")
	stop := holdStop(thread, task)
	thread.Await("environment.released", harness.OfChild(""))
	return stop, task
}

func TestAStopWaitsForASlowChild(t *testing.T) {
	d, thread := start(t, harness.Options{Config: patient})
	stop, task := stopSlowFamily(t, d, thread)
	thread.Send("go on")
	require.Equal(t, contracts.StatusStopping, thread.Get().Status)
	require.Empty(t, harness.All[*contracts.StopSettled](thread))
	require.True(t, task.Alive())

	task.EndCancelled()
	requireStopped(t, thread, stop)
	require.True(t, complete(t, d, thread, "r3", "go on").Alone)
}

func TestAStopFailsIfAChildsNodeDies(t *testing.T) {
	d, thread := start(t, harness.Options{Config: patient})
	stop, task := stopSlowFamily(t, d, thread)
	d.Node.Kill()
	d.Node.Start()

	require.Equal(t, contracts.StopFailed, thread.AwaitStop(stop).Outcome)
	thread.RequireChildEnd("c1", contracts.ChildAbandoned)
	thread.Await("thread.recovered", harness.OfChild("c1"))
	require.False(t, task.Alive())
	converse(t, d, thread, "r3", "go on")
	requireIdle(t, thread)
}
