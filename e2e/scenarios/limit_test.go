package scenarios

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

// requireLimit waits for the Stop that a limit makes, which must leave no agent.
func requireLimit(t *testing.T, d *harness.Deployment, thread *harness.Thread, limit string) {
	t.Helper()
	stop := harness.Await[*contracts.StopRequested](thread)
	require.Contains(t, stop.Reason, limit)
	requireStopped(t, thread, contracts.Receipt{ID: stop.Stop})
	thread.RequireEnd("r1", contracts.RunStopped)
	require.True(t, thread.Get().Held)
	d.AwaitNoAgents()
}

func TestARunThatTakesTooLongIsStopped(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "limits: {run_time: 1s}"})
	thread.Send("work")
	requireLimit(t, d, thread, "limits.run_time")
	require.GreaterOrEqual(t, thread.Await("stop.requested").Time.Sub(thread.Await("run.started").Time).Seconds(), 1.0)
}

func TestASilentAgentIsStoppedUnlessItWaitsForAPerson(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "limits: {silence: 2s}"})
	asking := d.Thread("asking", "shell")
	asking.Send("true")
	asking.AwaitPending("q1")
	turn := begin(d, thread, "work")

	stop := harness.Await[*contracts.StopRequested](thread)
	require.Contains(t, stop.Reason, "limits.silence")
	requireStopped(t, thread, contracts.Receipt{ID: stop.Stop})
	require.False(t, turn.Alive())
	asking.Answer("q1", contracts.Allow)
	asking.RequireEnd("r1", contracts.RunCompleted)
}

func TestAFamilyThatUsesTooManyTokensIsStopped(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "limits: {tokens: 100}"})
	tools := begin(d, thread, "work").Tools()
	delegate(t, d, tools, "one").EndHaving(40, 20)
	thread.RequireChildEnd("c1", contracts.ChildCompleted)
	delegate(t, d, tools, "two").EndHaving(40, 20)
	requireLimit(t, d, thread, "120 tokens, and limits.tokens")
}

func TestAFamilyThatCostsTooMuchIsStopped(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "limits: {cost: 1}"})
	parent := begin(d, thread, "work")
	parent.Update(puppet.Cost(0.5))
	parent.Update(puppet.Cost(0.75)) // Each is a total.
	delegate(t, d, parent.Tools(), "more").Update(puppet.Cost(0.5))
	requireLimit(t, d, thread, "1.25, and limits.cost")
	thread.RequireChildEnd("c1", contracts.ChildStopped)
}
