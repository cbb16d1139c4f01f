package scenarios

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

// leaveInBackground completes a thread's first run, with a command that goes on.
func leaveInBackground(t *testing.T, d *harness.Deployment, thread *harness.Thread) *puppet.Turn {
	t.Helper()
	turn := begin(d, thread, "build")
	turn.Background("make")
	turn.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
	require.Equal(t, []string{"make"}, thread.Get().Background)
	return turn
}

func TestATurnThatTheAgentBeginsIsARun(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "execution: {idle_timeout: 1ms}"})
	agent := leaveInBackground(t, d, thread)

	// An environment that has nothing to wait for has ended by now.
	other := d.Thread("other", "puppet")
	begin(d, other, "work").End()
	other.Await("environment.released")

	agent.Background()
	agent.Wake()
	agent.Say("the build has failed")
	ask := agent.Ask("c1", "make clean")
	require.Equal(t, "r2", thread.Await("request.pending").Run)
	require.Equal(t, contracts.OriginAgent, harness.Await[*contracts.MessageDelivered](thread, harness.InRun("r2")).Origin)
	require.Empty(t, thread.Get().Background)
	thread.Answer("q1", contracts.Allow)
	require.Equal(t, "allow", ask.Outcome())
	agent.Update(puppet.Result("c1", "clean"))
	agent.Rest()

	thread.RequireEnd("r2", contracts.RunCompleted)
	require.Equal(t, "the build has failed", thread.Reply("r2"))
	require.Equal(t, []string{"build", "work"}, d.Puppet.Prompts())
	thread.Await("environment.released")
}

func TestAnAgentDelegatesInItsOwnTurnUntilAStop(t *testing.T) {
	d, thread := start(t, harness.Options{})
	agent := begin(d, thread, "build")
	tools := agent.Tools()
	agent.End()
	thread.RequireEnd("r1", contracts.RunCompleted)

	agent.Wake()
	thread.Await("message.delivered", harness.InRun("r2"))
	tools.StartTask("puppet", "mend it")
	require.Contains(t, d.Puppet.Turn().Text(), "mend it")

	agent.IgnoreCancel()
	stop := thread.Stop()
	agent.AwaitCancel()
	agent.Rest()
	require.Equal(t, contracts.StopStopped, thread.AwaitStop(stop).Outcome)
	thread.RequireEnd("r2", contracts.RunStopped)
	require.False(t, agent.Alive())
}

func TestAnAgentThatWaitsForACommandGivesWayLast(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "execution: {max_environments: 2}"})
	waits := leaveInBackground(t, d, thread)
	other := d.Thread("other", "puppet")
	idle := begin(d, other, "work")
	idle.End()
	other.RequireEnd("r1", contracts.RunCompleted)

	begin(d, d.Thread("third", "puppet"), "work")
	require.False(t, idle.Alive())
	require.True(t, waits.Alive())
	begin(d, d.Thread("fourth", "puppet"), "work")
	require.False(t, waits.Alive())
	require.Empty(t, thread.Get().Background)
}
