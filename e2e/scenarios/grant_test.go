package scenarios

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

// remember has ana allow a command for a scope, and waits until the grant is listed.
func remember(t *testing.T, d *harness.Deployment, thread *harness.Thread, turn *puppet.Turn, command string, scope contracts.Scope) contracts.Grant {
	t.Helper()
	require.Equal(t, "pending", verdictOn(thread, turn, executing(command)))
	open := thread.Get().Requests
	request := open[len(open)-1].ID
	thread.Do(&contracts.Answer{Header: contracts.Header{Actor: "ana"}, Request: request, Decision: contracts.Allow, Remember: scope})
	grant := *thread.AwaitSettled(request).Grant
	d.Until("the grant is listed", func() bool {
		return slices.ContainsFunc(grants(t, d, false), func(g contracts.Grant) bool { return g.ID == grant.ID })
	})
	return grant
}

func grants(t *testing.T, d *harness.Deployment, revoked bool) []contracts.Grant {
	t.Helper()
	page, err := d.Client.Grants(t.Context(), contracts.GrantsQuery{Revoked: revoked})
	require.NoError(t, err)
	return page.Grants
}

func TestAGrantCoversOnlyTheCallThatWasShownAndOnlyInItsScope(t *testing.T) {
	for scope, elsewhere := range map[contracts.Scope]string{contracts.ScopeThread: "pending", contracts.ScopeProject: "allowed"} {
		t.Run(string(scope), func(t *testing.T) {
			d, thread := start(t, harness.Options{})
			turn := begin(d, thread, "work")
			grant := remember(t, d, thread, turn, "make test", scope)
			require.Equal(t, "allowed", verdictOn(thread, turn, executing("make test")))
			require.Contains(t, thread.AwaitSettled("q2").Rule, grant.ID)
			for _, command := range []string{"make", "make test install", "make test && touch x"} {
				require.Equal(t, "pending", verdictOn(thread, turn, executing(command)), command)
			}

			other := d.Thread("other", "puppet")
			require.Equal(t, elsewhere, verdictOn(other, begin(d, other, "work"), executing("make test")))
			otherAgent := d.Thread("shell", "shell")
			otherAgent.Send("make test")
			require.Equal(t, "pending", otherAgent.AwaitVerdict("q1"))
		})
	}
}

func TestARevokedGrantStaysRevokedThroughRestarts(t *testing.T) {
	d, thread := start(t, harness.Options{})
	turn := begin(d, thread, "work")
	grant := remember(t, d, thread, turn, "make", contracts.ScopeProject)
	d.Approval.Restart()
	require.Equal(t, "allowed", verdictOn(thread, turn, executing("make")))

	_, err := d.Client.Revoke(t.Context(), contracts.Revocation{Grant: grant.ID, Actor: "ben"})
	require.NoError(t, err)
	require.Equal(t, "pending", verdictOn(thread, turn, executing("make")))

	// Dispatch issues the thread's effects anew, and the grant is one of them.
	d.Dispatch.Restart()
	d.Approval.Restart()
	for range 2 {
		require.Equal(t, "pending", verdictOn(thread, turn, executing("make")))
	}
	require.Empty(t, grants(t, d, false))
	revoked := grants(t, d, true)
	require.Len(t, revoked, 1)
	require.Equal(t, "ben", revoked[0].RevokedBy)
}

func TestAGrantNeverOutranksADenyRule(t *testing.T) {
	d, thread := start(t, harness.Options{})
	turn := begin(d, thread, "work")
	remember(t, d, thread, turn, "git push", contracts.ScopeProject)
	require.Equal(t, "allowed", verdictOn(thread, turn, executing("git push")))

	reload(t, d, `approval: {rules: [{decision: deny, command: "git push *"}]}`, func(s contracts.PolicyStatus) bool { return s.Rules == 1 })
	require.Equal(t, "denied", verdictOn(thread, turn, executing("git push")))
}
