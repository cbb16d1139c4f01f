package scenarios

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

// requireTold checks that an agent's first prompt begins with a transcript that has each of said.
func requireTold(t *testing.T, turn *puppet.Turn, said ...string) {
	t.Helper()
	require.Greater(t, len(turn.Content), 1, "there is no transcript")
	for _, text := range said {
		require.Contains(t, turn.Content[0].Text, text)
	}
}

// drain drains the node of a thread with a warm agent, and waits until that has left.
func drain(t *testing.T, d *harness.Deployment, thread *harness.Thread) {
	t.Helper()
	require.NoError(t, d.Client.Drain(t.Context(), thread.Get().Node))
	require.Equal(t, contracts.CloseDrain, harness.Await[*contracts.EnvironmentClosing](thread).Reason)
	thread.Await("environment.released")
}

func awaitGone(d *harness.Deployment, path string) {
	d.Until(path+" is gone", func() bool {
		_, err := os.Lstat(path)
		return os.IsNotExist(err)
	})
}

func TestAThreadWhoseNodeAndDiskAreLostGoesOnElsewhereWithItsFiles(t *testing.T) {
	d, thread := startInRepository(t, "node_ttl: 4s")
	repo := thread.Setup.Workspace.Repo
	first := edit(t, d, thread, "change it all", everyKind)
	files, lost := harness.Files(t, first.Dir), thread.Get().Node
	harness.Sh(t, begin(d, thread, "more").Dir, "echo never saved >>readme")
	d.Node.Kill()
	d.Node.Wipe()

	require.Contains(t, thread.Diff("r1"), "+two\n")
	require.Equal(t, files, exported(t, thread))
	clone := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(clone, "bundle"), []byte(thread.Bundle()), 0o600))
	harness.Sh(t, clone, `git clone -q "$1" clone; git -C clone pull -q --ff-only ../bundle belay/main`, repo)
	require.Equal(t, files, harness.Files(t, filepath.Join(clone, "clone")))

	harness.Sh(t, repo, "echo upstream >>readme; git commit -qam later")
	other := d.Add("execution")
	thread.RequireEnd("r2", contracts.RunAbandoned)
	thread.Do(new(contracts.Recover))
	recovered := harness.Await[*contracts.ThreadRecovered](thread)
	require.Equal(t, lost, recovered.LeftNode)
	require.Contains(t, recovered.Lost, "run r2 was abandoned before its checkpoint")

	turn := converse(t, d, thread, "r3", "go on")
	require.True(t, other.Has(turn.Dir))
	require.Equal(t, files, harness.Files(t, turn.Dir))
	require.Equal(t, "first", harness.Sh(t, turn.Dir, "git log --format=%s"))
	requireTold(t, turn, "> change it all", "> done: change it all", "> more", recovered.Lost)
	require.Empty(t, thread.Diff("r3"))
	edit(t, d, thread, "and more", "echo three >>readme")
	require.Contains(t, thread.Diff(""), "+two\n+three\n")
}

func TestANodeThatIsBackUnderItsNameWithAnEmptyDiskRestoresItsThreads(t *testing.T) {
	d, warm := startInRepository(t, "node: only, node_ttl: 4s")
	cold := d.Thread("cold", "puppet")
	files := map[*harness.Thread]map[string]string{
		warm: harness.Files(t, edit(t, d, warm, "change it all", everyKind).Dir),
		cold: harness.Files(t, edit(t, d, cold, "change it all", project+"\n"+everyKind).Dir),
	}
	requireStopped(t, cold, cold.Stop())
	d.Node.Kill()
	d.Node.Wipe()
	d.Node.Start()

	warm.Await("thread.quarantined")
	warm.Do(new(contracts.Recover))
	require.Contains(t, harness.Await[*contracts.ThreadRecovered](warm).Lost, "between runs")
	for thread, want := range files {
		turn := converse(t, d, thread, "r2", "go on")
		require.Equal(t, want, harness.Files(t, turn.Dir))
		requireTold(t, turn, "> done: change it all")
	}
}

func TestAFrozenNodeThatWakesGivesARecoveredThreadAnotherFolder(t *testing.T) {
	d, thread := startInRepository(t, "node_ttl: 4s")
	old := edit(t, d, thread, "first", everyKind)
	files := harness.Files(t, old.Dir)
	harness.Sh(t, begin(d, thread, "second").Dir, "echo late >late")
	d.Node.Freeze()
	thread.RequireEnd("r2", contracts.RunAbandoned)
	thread.Do(new(contracts.Recover))
	thread.Send("go on")

	d.Node.Thaw()
	turn := complete(t, d, thread, "r3", "go on")
	require.NotEqual(t, old.Dir, turn.Dir)
	require.Equal(t, files, harness.Files(t, turn.Dir))
	require.Equal(t, files, exported(t, thread))
	require.FileExists(t, filepath.Join(old.Dir, "late"), "what no checkpoint has can still be fetched by hand")

	thread.Do(new(contracts.Archive))
	thread.Await("thread.moved")
	require.FileExists(t, filepath.Join(old.Dir, "late"), "only a discard gives that up")
	thread.Do(&contracts.Archive{Discard: true})
	awaitGone(d, old.Dir)
	awaitGone(d, turn.Dir)
}

func TestADrainLetsARunFinishAndTheNextRunsElsewhere(t *testing.T) {
	d, thread := startInRepository(t, "")
	witness := d.Thread("witness", "puppet")
	converse(t, d, witness, "r1", "hello")
	old := begin(d, thread, "first")
	thread.Send("second")
	other, drained := d.Add("execution"), thread.Get().Node
	drain(t, d, witness)
	require.True(t, other.Has(converse(t, d, d.Thread("new", "puppet"), "r1", "hello").Dir))

	harness.Sh(t, old.Dir, everyKind)
	files := harness.Files(t, old.Dir)
	endWith(old, "done: first")
	thread.RequireEnd("r1", contracts.RunCompleted)
	turn := complete(t, d, thread, "r2", "second")
	require.True(t, other.Has(turn.Dir))
	require.False(t, old.Alive())
	require.Equal(t, files, harness.Files(t, turn.Dir))
	requireTold(t, turn, "> done: first")
	require.Equal(t, drained, harness.Await[*contracts.ThreadMoved](thread).LeftNode)
	awaitGone(d, old.Dir)
	require.Empty(t, harness.All[*contracts.ThreadMoved](witness), "a thread that sleeps through a drain keeps its folder")
}

func TestAPausedThreadContinuesElsewhereAfterADrain(t *testing.T) {
	d, thread := start(t, harness.Options{Config: parking})
	witness := d.Thread("witness", "puppet")
	converse(t, d, witness, "r1", "hello")
	old := begin(d, thread, "work")
	harness.Sh(t, old.Dir, "echo mine >notes")
	old.Ask("c1", "make")
	requirePaused(t, thread, old)
	other := d.Add("execution")
	drain(t, d, witness)

	thread.Answer("q1", contracts.Allow)
	turn := d.Puppet.Turn()
	require.True(t, other.Has(turn.Dir))
	require.Equal(t, map[string]string{"notes": "mine\n"}, harness.Files(t, turn.Dir))
	requireTold(t, turn, "> work")
	require.Equal(t, "allow", turn.Ask("c2", "make").Outcome())
}

func TestAThreadInAFolderStaysWithItsDrainedNodeAndSaysSo(t *testing.T) {
	d, thread := startInFolder(t)
	converse(t, d, thread, "r1", "first")
	home := thread.Get().Node
	d.Add("execution")
	drain(t, d, thread)

	converse(t, d, thread, "r2", "second")
	require.Equal(t, home, thread.Get().Node)
	require.Contains(t, thread.Get().Stays, thread.Setup.Workspace.Dir)
	require.Empty(t, harness.All[*contracts.ThreadMoved](thread))
}

func TestTheThreadOfANodeThatWasShutDownMovesOnlyIfThatStaysAwayAndAnotherIsThere(t *testing.T) {
	const ttl = 4 * time.Second
	d, thread := startInRepository(t, "node_ttl: "+ttl.String())
	first := edit(t, d, thread, "first", everyKind)
	files := harness.Files(t, first.Dir)

	d.Node.Stop()
	thread.Send("second")
	left := time.Now()
	d.Until("its time has passed, and a sweep", func() bool { return time.Since(left) > ttl+time.Second })
	require.Contains(t, thread.Get().WaitsFor.Detail, "is gone")
	d.Node.Start()
	require.Equal(t, first.Dir, complete(t, d, thread, "r2", "second").Dir, "it had nowhere to go")

	other := d.Add("execution")
	d.Node.Stop()
	thread.Send("third")
	d.Node.Start()
	require.Equal(t, first.Dir, complete(t, d, thread, "r3", "third").Dir, "its node was back in time")

	d.Node.Stop()
	thread.Send("fourth")
	turn := complete(t, d, thread, "r4", "fourth")
	require.True(t, other.Has(turn.Dir))
	require.Equal(t, files, harness.Files(t, turn.Dir))
	requireTold(t, turn, "> done: third")
	d.Node.Start()
	awaitGone(d, first.Dir)
}
