package browser

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/oidctest"
)

func TestEachRoleGetsItsOwnControls(t *testing.T) {
	s, thread, turn := start(t, harness.Options{Config: "execution: {cancel_grace: 10m, stop_timeout: 1s}"})
	turn.Ask("make", "make all")
	thread.AwaitPending("q1")
	thread.SendAs(contracts.ModeQueue, "Then test it")
	lost, stuck := s.begin("lost", "Hang")
	stuck.IgnoreCancel()
	lost.AwaitStop(lost.Stop())

	// Each role has what those before it have.
	roles := []string{"viewer", "sender", "approver", "admin"}
	takes := map[string]string{
		"New thread": "sender", "Send": "sender", "Stop": "sender", "Promote": "sender", "Remove": "sender", "Archive": "sender",
		"Allow once": "approver", "For this project": "approver", "Deny": "approver", "Recover": "admin", "Delete…": "admin",
	}
	for rank, role := range roles {
		person := s.visit(role, mainPage)
		person.In(firstCard).See("make all")
		controls := person.Controls()
		for _, path := range []string{"/p/default", "/nodes"} {
			person.Open(s.Projection.URL() + path)
			person.See("Hang")
			controls = append(controls, person.Controls()...)
		}
		for control, least := range takes {
			assert.Equal(t, rank >= slices.Index(roles, least), slices.Contains(controls, control), "whether %s has %s", role, control)
		}
	}

	stranger := s.visit("stranger", mainPage)
	require.NotContains(t, stranger.See("no such project"), "Build it")
	stranger.Open(s.Projection.URL() + "/inbox")
	stranger.See(emptyInbox)
	stuck.EndCancelled()
	lost.Await("thread.recovered")
}

func TestSigningInWithOpenIDConnect(t *testing.T) {
	const button = "Sign in with your organisation"
	provider := oidctest.Start(t)
	s, thread, turn := start(t, harness.Options{Config: fmt.Sprintf(
		"http: {oidc: {issuer: %q, client_id: %q, client_secret: %q, groups: [{group: oncall, role: approver, projects: [default]}]}}",
		provider.Issuer, oidctest.ClientID, oidctest.ClientSecret)})
	ask := turn.Ask("make", "make all")

	provider.SignIn("eve@example.com", "visitors")
	eve := s.arrive(mainPage)
	eve.Press(button)
	eve.See("None of your groups has a role")
	eve.Open(s.Projection.URL() + mainPage)
	eve.See("Sign in to Belay")

	provider.SignIn("ann@example.com", "oncall")
	ann := s.arrive(mainPage)
	ann.Press(button)
	ann.Press("Allow once")
	require.Equal(t, "allow", ask.Outcome())
	require.Contains(t, thread.AwaitSettled("q1").By, "ann@example.com")

	ann.Press("ann@example.com")
	ann.Press("Sign out")
	ann.See("Sign in to Belay")
	ann.Open(s.Projection.URL() + mainPage)
	ann.See("Sign in to Belay")
}
