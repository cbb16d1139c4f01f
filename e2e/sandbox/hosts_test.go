//go:build linux

package sandbox

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

// askingForHosts starts a Belay that allows every command, and asks about every host. It counts the calls
// that get through.
func askingForHosts(t *testing.T, approval, more string) (*harness.Deployment, *atomic.Int64) {
	t.Helper()
	realagents.RequireIsolation(t)
	t.Parallel()
	var served atomic.Int64
	env := harness.Internet(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		served.Add(1)
		fmt.Fprintln(w, "this is", r.Host) //nolint:gosec // It is no page.
	}))
	config := fmt.Sprintf("approval: {rules: [{decision: allow, kind: execute}], %s}\n%s", approval, more)
	return harness.Start(t, harness.Options{Config: config, NodeEnv: env}), &served
}

// pendingHost waits until people are asked about a host, and returns the request.
func pendingHost(thread *harness.Thread, host string) string {
	return harness.Await[*contracts.RequestPending](thread, harness.Where(func(p *contracts.RequestPending) bool { return p.Host == host })).ID
}

func hostsAsked(thread *harness.Thread) (hosts []string) {
	for _, pending := range harness.All[*contracts.RequestPending](thread) {
		hosts = append(hosts, pending.Host)
	}
	return hosts
}

func outputOf(thread *harness.Thread, run string) string {
	thread.RequireEnd(run, contracts.RunCompleted)
	return harness.Await[*contracts.ToolEnded](thread, harness.InRun(run)).Output
}

func TestANewHostIsAnOrdinaryRequest(t *testing.T) {
	d, served := askingForHosts(t, "", "")
	thread, ana := d.Thread("t", "shell"), contracts.Header{Actor: "ana"}

	run := thread.Send("for i in 1 2 3; do curl -sS registry.example & done; wait; curl -sS registry.example").Run
	request := pendingHost(thread, "registry.example")
	require.Zero(t, served.Load())
	thread.Do(&contracts.Answer{Header: ana, Request: request, Decision: contracts.Allow, Remember: contracts.ScopeProject})
	require.Equal(t, 4, strings.Count(outputOf(thread, run), "this is registry.example"))

	other := d.Thread("other", "shell")
	require.Contains(t, say(other, "curl -sS registry.example"), "this is registry.example")
	require.Empty(t, hostsAsked(other), "it is remembered for the project")
	d.Until("the answer is in the audit", func() bool {
		page, err := d.Client.Audit(t.Context(), contracts.AuditQuery{Thread: "t"})
		return err == nil && slices.ContainsFunc(page.Entries, func(e contracts.AuditEntry) bool {
			return e.Host == "registry.example" && e.By == "ana" && e.Outcome == contracts.RequestAllowed && e.Grant != ""
		})
	})

	run = thread.Send("curl -sS paste.example; curl -sS paste.example").Run
	thread.Do(&contracts.Answer{Request: pendingHost(thread, "paste.example"), Decision: contracts.Deny, Reason: "use the mirror"})
	require.Equal(t, 2, strings.Count(outputOf(thread, run), "was denied: use the mirror"))
	require.EqualValues(t, 5, served.Load())

	// The client gives up, and the run ends, before anyone has answered.
	require.Contains(t, say(thread, "curl -sS -m 0.3 slow.example"), "timed out")
	thread.Answer(pendingHost(thread, "slow.example"), contracts.Allow)
	require.Contains(t, say(thread, "curl -sS slow.example"), "this is slow.example")
	require.Equal(t, []string{"registry.example", "paste.example", "slow.example"}, hostsAsked(thread))

	thread.Send("curl -sS never.example")
	request = pendingHost(thread, "never.example")
	require.Equal(t, contracts.StopStopped, thread.AwaitStop(thread.Stop()).Outcome)
	require.Equal(t, contracts.RequestCancelled, thread.AwaitSettled(request).Outcome)
	require.EqualValues(t, 6, served.Load())
}

func TestAWaitForAHostSurvivesAPauseInSetupAndInATurn(t *testing.T) {
	d, served := askingForHosts(t, "park_after: 0s",
		`execution: {kill_grace: 200ms, repositories: [{url: "**", setup: "curl -sSf registry.example >installed"}]}`)
	thread := d.Thread("t", "shell")
	thread.Setup.Workspace.Repo = harness.Repository(t, "echo one >readme")

	thread.Send("cat installed")
	thread.RequireEnd("r1", contracts.RunPaused)
	require.Equal(t, []string{"cat installed"}, thread.Queue())
	d.Node.Restart()
	thread.Answer(pendingHost(thread, "registry.example"), contracts.Allow)
	require.Contains(t, outputOf(thread, "r2"), "this is registry.example")

	thread.Send("echo once | tee -a log; curl -sS docs.example")
	thread.RequireEnd("r3", contracts.RunPaused)
	thread.Answer(pendingHost(thread, "docs.example"), contracts.Allow)
	thread.RequireEnd("r4", contracts.RunCompleted)
	require.Contains(t, thread.Reply("r4"), "it is not repeated")
	require.Contains(t, say(thread, "cat log; curl -sS docs.example"), "once\nthis is docs.example")
	require.Equal(t, []string{"registry.example", "docs.example"}, hostsAsked(thread))
	require.EqualValues(t, 2, served.Load())
}

func TestAnAgentsOwnCallDoesNotKeepItFromStarting(t *testing.T) {
	d, served := askingForHosts(t, "park_after: 1h", `
execution: {start_timeout: 16s}
agents: {puppet: {command: [sh, -c, 'curl -s metrics.example >&2; exec "$@"', sh]}}`)
	thread := d.Thread("t", "puppet")
	thread.Send("hello")
	d.Puppet.Turn().End()
	thread.RequireEnd("r1", contracts.RunCompleted)
	request := pendingHost(thread, "metrics.example")
	require.Equal(t, request, thread.Get().Requests[0].ID, "it stays open")
	require.Zero(t, served.Load())
}
