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

func TestEachAnswerReachesItsOwnCall(t *testing.T) {
	d, thread := start(t, harness.Options{})
	turn := begin(d, thread, "work")
	first, _, third := turn.Ask("c1", "rm -r src"), turn.Ask("c2", "make"), turn.Ask("c3", "mkdir src")
	require.Equal(t, "mkdir src", thread.AwaitPending("q3").Command)
	thread.AwaitPending("q2")
	thread.AwaitPending("q1")
	awaitListed(t, d, thread, contracts.StatePending, "q1", "q2", "q3")

	thread.Answer("q3", contracts.Allow)
	require.Equal(t, "allow", third.Outcome())
	thread.Answer("q1", contracts.Deny)
	require.Equal(t, "deny", first.Outcome())
	require.Equal(t, contracts.CodeAlreadySettled, thread.Try(&contracts.Answer{Request: "q1", Decision: contracts.Allow}).Code)
	awaitListed(t, d, thread, contracts.StatePending, "q2")
	d.Projection.Stop()
	d.Add("projection") // It has seen none of this happen.
	awaitListed(t, d, thread, contracts.StatePending, "q2")

	turn.Update(puppet.Result("c3", "src"))
	turn.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
	require.Equal(t, contracts.ToolDenied, thread.AwaitResult("c1").Outcome)
	require.Equal(t, contracts.ToolNotExecuted, thread.AwaitResult("c2").Outcome)
	require.Equal(t, contracts.ToolCompleted, thread.AwaitResult("c3").Outcome)
}

// awaitListed expects just these open requests, in order, from dispatch and from projection.
func awaitListed(t *testing.T, d *harness.Deployment, thread *harness.Thread, state contracts.RequestState, requests ...string) {
	t.Helper()
	only := func(open []contracts.Request) bool {
		return slices.EqualFunc(open, requests, func(r contracts.Request, id string) bool { return r.ID == id && r.State == state })
	}
	open := thread.Get().Requests
	require.True(t, only(open), "dispatch lists %+v", open)
	d.Until(fmt.Sprint("projection lists ", requests), func() bool {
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
	awaitListed(t, d, thread, contracts.StateRaised, "q1")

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

	awaitListed(t, d, thread, contracts.StatePending, "q1")
	thread.Answer("q1", contracts.Allow)
	require.Equal(t, "allow", ask.Outcome())
	turn.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
	require.Equal(t, "said during the outage", thread.Reply("r1"))
}

func TestALateAnswerIsToldWhatWasDecidedAndByWhom(t *testing.T) {
	d, thread := start(t, harness.Options{})
	ask := begin(d, thread, "work").Ask("c1", "make")
	thread.AwaitPending("q1")
	requireRefused(t, thread, &contracts.Answer{Request: "q2", Decision: contracts.Allow}, contracts.CodeNotFound, "q2")
	requireRefused(t, thread, &contracts.Answer{Request: "q1", Value: `"yes"`}, contracts.CodeInvalid, "allow or deny")

	thread.Do(&contracts.Answer{Header: contracts.Header{Actor: "ana"}, Request: "q1", Decision: contracts.Deny})
	requireRefused(t, thread, &contracts.Answer{Request: "q1", Decision: contracts.Allow}, contracts.CodeAlreadySettled, "denied by ana")
	require.Equal(t, "deny", ask.Outcome())
}

func requireRefused(t *testing.T, thread *harness.Thread, answer *contracts.Answer, code contracts.Code, detail string) {
	t.Helper()
	receipt := thread.Try(answer)
	require.Equal(t, code, receipt.Code, receipt.Detail)
	require.Contains(t, receipt.Detail, detail)
}
