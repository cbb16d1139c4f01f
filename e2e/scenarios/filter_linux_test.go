package scenarios

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

// hang is a filter that never ends, and is deaf to SIGTERM.
const hang = `trap '' TERM; sleep 603; cat`

func filterHangs(d *harness.Deployment) bool {
	return strings.Contains(strings.Join(d.AgentProcesses(), "\n"), "sleep 603")
}

func TestAStopEndsACheckpointThatHangsInAFilter(t *testing.T) {
	d, thread := startInRepository(t, "cancel_grace: 100ms, kill_grace: 100ms, stop_timeout: 6s")
	turn := begin(d, thread, "work")
	harness.Sh(t, turn.Dir, `echo 'readme filter=hang' >.gitattributes; git config filter.hang.clean "$1"; echo two >>readme`, hang)
	turn.End()
	d.Until("the filter hangs", func() bool { return filterHangs(d) })

	requireStopped(t, thread, thread.Stop())
	require.Empty(t, d.AgentProcesses())
	require.Contains(t, harness.Await[*contracts.CheckpointFailed](thread).Error, "it took more than")
	require.Equal(t, contracts.CodeUnsaved, thread.Try(new(contracts.Archive)).Code)

	harness.Sh(t, turn.Dir, "git config filter.hang.clean cat")
	thread.Do(new(contracts.Save))
	require.Empty(t, harness.Await[*contracts.SaveEnded](thread).Unsaved)
	require.Contains(t, thread.Diff(""), " one\n+two\n")
}

func TestANodeThatIsKilledDuringTheFirstCheckoutRaisesNoAlarm(t *testing.T) {
	d, thread := startInRepository(t, "node_ttl: 4s")
	repo, home := thread.Setup.Workspace.Repo, filepath.Join(d.Node.Data, "home")
	harness.Sh(t, repo, "echo 'readme filter=hang' >.gitattributes; git add -A; git commit -qm filter")
	harness.Sh(t, home, `git config -f .gitconfig filter.hang.smudge "$1"`, hang)
	thread.Send("work")
	d.Until("the checkout hangs halfway", func() bool { return filterHangs(d) })
	d.Node.Kill()
	d.AwaitNoAgents()
	harness.Sh(t, home, "rm .gitconfig")
	d.Node.Start()

	thread.RequireEnd("r1", contracts.RunAbandoned)
	require.Empty(t, harness.Await[*contracts.ThreadRecovered](thread).Lost)
	thread.Do(new(contracts.Resume))
	turn := complete(t, d, thread, "r2", "work")
	require.Equal(t, harness.Files(t, repo), harness.Files(t, turn.Dir))
	require.Empty(t, harness.Sh(t, turn.Dir, "git status --porcelain"))
	require.Len(t, turn.Content, 1, "the agent is told of no loss")
	require.Empty(t, thread.Changes("").Unsaved)
	require.Empty(t, thread.Objects())
	requireNoAlarm(t, thread)
}
