package scenarios

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

func TestEachAnswerReachesItsOwnCall(t *testing.T) {
	d, thread := start(t, harness.Options{})
	turn := begin(d, thread, "work")
	first, _, third := turn.Ask("c1", "rm -r src"), turn.Ask("c2", "make"), turn.Ask("c3", "ls")
	require.Equal(t, "ls", thread.AwaitPending("q3").Command)
	thread.AwaitPending("q2")

	thread.Answer("q3", contracts.Allow)
	require.Equal(t, "allow", third.Outcome())
	thread.Answer("q1", contracts.Deny)
	require.Equal(t, "deny", first.Outcome())
	require.Equal(t, contracts.CodeAlreadySettled, thread.Try(&contracts.Answer{Request: "q1", Decision: contracts.Allow}).Code)
	awaitListed(t, d, thread, "q2", contracts.StatePending)

	turn.Update(puppet.Result("c3", "src"))
	turn.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
	require.Equal(t, contracts.ToolDenied, thread.AwaitResult("c1").Outcome)
	require.Equal(t, contracts.ToolNotExecuted, thread.AwaitResult("c2").Outcome)
	require.Equal(t, contracts.ToolCompleted, thread.AwaitResult("c3").Outcome)
}

// awaitListed expects one open request, from dispatch and from projection.
func awaitListed(t *testing.T, d *harness.Deployment, thread *harness.Thread, request string, state contracts.RequestState) {
	t.Helper()
	only := func(open []contracts.Request) bool {
		return len(open) == 1 && open[0].ID == request && open[0].State == state
	}
	open := thread.Get().Requests
	require.True(t, only(open), "dispatch lists %+v", open)
	d.Until("projection lists "+request, func() bool {
		page, err := d.Client.Requests(t.Context(), contracts.ListQuery{})
		return err == nil && only(page.Requests)
	})
}

func TestTheDefaultDecisionSettlesARequest(t *testing.T) {
	for decision, outcome := range map[string]contracts.ToolOutcome{"allow": contracts.ToolCompleted, "deny": contracts.ToolDenied} {
		t.Run(decision, func(t *testing.T) {
			d, thread := start(t, harness.Options{Config: "approval: {default: " + decision + "}"})
			turn := begin(d, thread, "work")
			require.Equal(t, decision, turn.Ask("c1", "make").Outcome())
			turn.Update(puppet.Result("c1", "ok"))

			require.Equal(t, outcome, thread.AwaitResult("c1").Outcome)
			require.Equal(t, contracts.ByPolicy, harness.Await[*contracts.RequestSettled](thread).By)
			require.Empty(t, harness.All[*contracts.RequestPending](thread))
		})
	}
}

func TestWithApprovalDownARequestCanBeDeniedButNotAllowed(t *testing.T) {
	d, thread := start(t, harness.Options{})
	d.Approval.Stop()
	turn := begin(d, thread, "work")
	first := turn.Ask("c1", "make")
	thread.Await("request.raised")
	awaitListed(t, d, thread, "q1", contracts.StateRaised)

	require.Equal(t, contracts.CodeNotScreened, thread.Try(&contracts.Answer{Request: "q1", Decision: contracts.Allow}).Code)
	thread.Answer("q1", contracts.Deny)
	require.Equal(t, "deny", first.Outcome())

	second := turn.Ask("c2", "make")
	d.Approval.Start()
	thread.Answer(thread.AwaitPending("q2").ID, contracts.Allow)
	require.Equal(t, "allow", second.Outcome())
}

func TestARequestIsAnsweredAfterDispatchApprovalAndNATSRestart(t *testing.T) {
	d, thread := start(t, harness.Options{SyncAlways: true})
	turn := begin(d, thread, "work")
	ask := turn.Ask("c1", "make")
	thread.AwaitPending("q1")

	d.Dispatch.Kill()
	d.Approval.Kill()
	d.NATS.Stop()
	turn.Say("said during the outage")
	d.NATS.Start()
	d.Approval.Start()
	d.Dispatch.Start()

	awaitListed(t, d, thread, "q1", contracts.StatePending)
	thread.Answer("q1", contracts.Allow)
	require.Equal(t, "allow", ask.Outcome())
	turn.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
	require.Equal(t, "said during the outage", thread.Reply("r1"))
}
