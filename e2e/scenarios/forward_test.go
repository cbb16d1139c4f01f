package scenarios

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/pkg/client"
)

// inSandbox has the shell agent run a script, which must succeed, and returns the reply.
func inSandbox(t *testing.T, thread *harness.Thread, script string) string {
	t.Helper()
	run := thread.Send("set -e; " + script + "\necho succeeded").Run
	thread.RequireEnd(run, contracts.RunCompleted)
	reply := thread.Reply(run)
	require.True(t, strings.HasSuffix(strings.TrimSpace(reply), "succeeded"), reply)
	return reply
}

// serveGit stands in for a dev server.
const serveGit = `git daemon --detach --listen=127.0.0.1 --port=3000 --export-all --base-path="$PWD"
	until git ls-remote git://127.0.0.1:3000/ >/dev/null 2>&1; do :; done`

func startShell(t *testing.T, secured bool, execution string) (*harness.Deployment, *harness.Thread) {
	t.Helper()
	d, _ := start(t, harness.Options{Secured: secured, Walled: true, Config: fmt.Sprintf("{approval: {default: allow}, execution: {%s, %s}}", harness.AnyRepository, execution)})
	thread := d.Thread("main", "shell")
	thread.Setup.Workspace.Repo = harness.Repository(t, project)
	return d, thread
}

func requireNetworkWall(t *testing.T, thread *harness.Thread) {
	t.Helper()
	if ready := harness.Await[*contracts.EnvironmentReady](thread); !ready.Has(contracts.WallNetwork) {
		t.Skip(ready.Unwalled)
	}
}

func TestASenderForwardsAPortAndThatKeepsItsEnvironmentUntilAStop(t *testing.T) {
	d, thread := startShell(t, true, "idle_timeout: 300ms")
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	// The run lasts until the forward is attached, so that the environment cannot idle before.
	const begin = serveGit + "\nuntil test -e .git/attached; do sleep 0.05; done"
	first := thread.Send(begin).Run
	requireNetworkWall(t, thread)
	dir := harness.Await[*contracts.EnvironmentReady](thread).Workspace
	harness.Await[*contracts.MessageDelivered](thread)

	news := make(chan error, 16)
	to := client.Forwarding{Thread: thread.Thread, Port: 3000, Notify: func(err error) { news <- err }}
	require.ErrorIs(t, clientAs(t, d, viewer, thread.Project).Forward(ctx, to), client.ErrForbidden)
	require.ErrorIs(t, clientAs(t, d, stranger, thread.Project).Forward(ctx, to), client.ErrForbidden)
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	sends, done := clientAs(t, d, sender, thread.Project), make(chan error, 1)
	go func() { done <- sends.Forward(ctx, to, listener) }()
	awaitNews := func(want error) {
		t.Helper()
		for got := client.ErrUnavailable; !errors.Is(got, want); {
			select {
			case got = <-news:
			case err := <-done:
				require.FailNow(t, "the forward has ended", err)
			}
		}
	}
	awaitNews(nil)
	harness.Sh(t, dir, "touch .git/attached")
	thread.RequireEnd(first, contracts.RunCompleted)

	// A thread that began to idle later has been torn down for it.
	clock := d.Thread("clock", "shell")
	clock.Send("true")
	harness.Await[*contracts.EnvironmentReleased](clock)
	clone := `git clone -q "git://$1/" copy; cat copy/readme`
	require.Equal(t, "one", harness.Sh(t, t.TempDir(), clone, listener.Addr().String()))

	requireStopped(t, thread, thread.Stop())
	awaitNews(client.ErrNoEnvironment)
	harness.Sh(t, dir, "rm .git/attached")
	second := thread.Send(begin).Run
	awaitNews(nil)
	harness.Sh(t, dir, "touch .git/attached")
	thread.RequireEnd(second, contracts.RunCompleted)
	require.Equal(t, "one", harness.Sh(t, t.TempDir(), clone, listener.Addr().String()))

	cancel()
	require.ErrorIs(t, <-done, context.Canceled)
	harness.Await[*contracts.EnvironmentReleased](thread, func(e contracts.Event) bool { return e.Data.(*contracts.EnvironmentReleased).Epoch > 1 })
}

func TestAnAgentFetchesFromAnOriginThatItCannotSeeAndFromNothingElse(t *testing.T) {
	_, thread := startShell(t, false, "")
	repo, lib, other := thread.Setup.Workspace.Repo, harness.Repository(t, "echo inner >code"), harness.Repository(t, "echo secret >key")
	inSandbox(t, thread, "true")
	requireNetworkWall(t, thread)
	harness.Sh(t, repo, `git -c protocol.file.allow=always submodule -q add "$1" lib; git commit -qm lib`, lib)

	require.Contains(t, inSandbox(t, thread, fmt.Sprintf("test ! -e %s; git pull -q; git submodule -q update --init; cat lib/code", repo)), "inner")
	require.Contains(t, inSandbox(t, thread, "git push origin HEAD:new 2>&1 || true"), "nothing can be pushed")
	require.Contains(t, inSandbox(t, thread, `git ls-remote "$http_proxy/git/`+other+`" 2>&1 || true`), "execution.repositories")

	// With no agent, git's worker fetches the submodule that a rewind brings back.
	inSandbox(t, thread, "rm -rf lib .git/modules")
	requireStopped(t, thread, thread.Stop())
	rewind(thread, contracts.Rewind{Run: "r2"})
	require.Contains(t, inSandbox(t, thread, "cat lib/code"), "inner")
}
