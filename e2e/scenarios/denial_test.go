package scenarios

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

func denyBecause(t *testing.T, thread *harness.Thread, request string, ask puppet.Permission, reason string) {
	t.Helper()
	thread.AwaitPending(request)
	thread.Do(&contracts.Answer{Request: request, Decision: contracts.Deny, Reason: reason})
	require.Equal(t, "deny", ask.Outcome())
}

func TestAnyAgentHearsAReasonInTheSameRunUnlessItIsStopped(t *testing.T) {
	d, thread := start(t, harness.Options{})
	turn := begin(d, thread, "install")
	denyBecause(t, thread, "q1", turn.Ask("c1", "npm i"), "use yarn")
	turn.EndCancelled()

	turn = d.Puppet.Turn()
	require.Contains(t, turn.Text(), "> npm i\nThe reason given:\n> use yarn\n")
	denyBecause(t, thread, "q2", turn.Ask("c2", "yarn"), "")
	turn.EndCancelled()
	thread.RequireEnd("r1", contracts.RunCompleted)

	turn = begin(d, thread, "again")
	denyBecause(t, thread, "q3", turn.Ask("c1", "npm i"), "use yarn")
	thread.AwaitStop(thread.Stop())
	thread.RequireEnd("r2", contracts.RunStopped)
	require.Len(t, d.Puppet.Prompts(), 3)
}

func TestAPauseDoesNotLoseAReason(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "approval: {park_after: 0s}", Puppet: puppet.Traits{Resume: true}})
	turn := begin(d, thread, "install")
	finish := keepBusy(turn)
	denyBecause(t, thread, "q1", turn.Ask("c1", "npm i"), "use yarn")
	turn.Update(puppet.Result("c1", "refused"))
	turn.Ask("c2", "make")
	thread.AwaitPending("q2")
	finish()
	requirePaused(t, thread, turn)

	thread.Answer("q2", contracts.Allow)
	require.Contains(t, d.Puppet.Turn().Text(), "> npm i\nThe reason given:\n> use yarn\n")
}

func TestTheShellAgentDoesNotRunAReason(t *testing.T) {
	d, _ := start(t, harness.Options{})
	thread := d.Thread("shell", "shell")
	thread.Send("true")
	thread.Do(&contracts.Answer{Request: thread.AwaitPending("q1").ID, Decision: contracts.Deny, Reason: "false"})

	thread.RequireEnd("r1", contracts.RunCompleted)
	require.Len(t, harness.All[*contracts.RequestRaised](thread), 1)
	require.Regexp(t, `permission was denied\]\n$`, thread.Reply("r1"))
}
