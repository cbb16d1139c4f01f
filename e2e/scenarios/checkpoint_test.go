package scenarios

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

const (
	project = `echo one >readme; echo old >old; echo true >tool; echo /build >.gitignore`
	// everyKind changes a project in each way that a checkpoint must carry.
	everyKind = `echo two >>readme; rm old; chmod +x tool; mkdir src; printf '\0\377\r\n' >'src/an image'; ln -s ../readme src/link`
)

// startInRepository is start for a thread with a checkout of project. Execution has
// further settings for that section.
func startInRepository(t *testing.T, execution string) (*harness.Deployment, *harness.Thread) {
	t.Helper()
	d, thread := start(t, harness.Options{Config: fmt.Sprintf("execution: {%s, %s}", harness.AnyRepository, execution)})
	thread.Setup.Workspace.Repo = harness.Repository(t, project)
	return d, thread
}

// edit sends text, and completes its run once script has run in the agent's folder.
func edit(t *testing.T, d *harness.Deployment, thread *harness.Thread, text, script string) *puppet.Turn {
	t.Helper()
	run := thread.Send(text).Run
	turn := d.Puppet.Turn()
	harness.Sh(t, turn.Dir, script)
	endWith(turn, "done: "+text)
	thread.RequireEnd(run, contracts.RunCompleted)
	return turn
}

func exported(t *testing.T, thread *harness.Thread) map[string]string {
	t.Helper()
	return harness.Applied(t, thread.Setup.Workspace.Repo, thread.Patch())
}

func TestEachRunHasItsOwnDiffAndOneThatChangesNothingUploadsNothing(t *testing.T) {
	d, thread := startInRepository(t, "")
	repo := thread.Setup.Workspace.Repo
	edit(t, d, thread, "look", "touch readme; mkdir build; echo ignored >build/out")
	require.Equal(t, harness.Sh(t, repo, "git rev-parse main"), harness.Await[*contracts.WorkspacePrepared](thread).Base)
	require.Empty(t, thread.Objects())

	edit(t, d, thread, "change", everyKind)
	blobs := "OBJ_" + contracts.BlobBucket(thread.Project)
	written := d.Streams()[blobs].LastSeq
	require.NotZero(t, written)
	edit(t, d, thread, "look again", "touch readme; git status")
	require.Equal(t, written, d.Streams()[blobs].LastSeq)
	edit(t, d, thread, "commit", "git add -A; git commit -qm mine")
	turn := edit(t, d, thread, "more", "echo three >>readme; rm -r build")

	taken := harness.All[*contracts.CheckpointTaken](thread)
	require.Len(t, taken, 3)
	require.Equal(t, []int{5, 0, 1}, []int{taken[0].Files, taken[1].Files, taken[2].Files})
	require.Len(t, thread.Objects(), 3)
	require.Empty(t, thread.Diff("r1"))
	require.Contains(t, thread.Diff("r2"), " one\n+two\n")
	require.Empty(t, thread.Diff("r3"))
	require.Empty(t, thread.Diff("r4"))
	require.Contains(t, thread.Diff("r5"), " two\n+three\n")
	require.NotContains(t, thread.Diff("r5"), "tool")
	require.Contains(t, thread.Diff(""), "+two\n+three\n")
	require.Equal(t, harness.Files(t, turn.Dir), exported(t, thread))
	require.Empty(t, harness.Sh(t, repo, "git status --porcelain"))
}

func TestTheCheckpointOfAStopHasWhatAWriterWroteUntilItDied(t *testing.T) {
	d, thread := startInRepository(t, "kill_grace: 10m, stop_timeout: 20m")
	turn := begin(d, thread, "work")
	writer := turn.Shell(`trap 'echo last words >>log; exit' TERM; while :; do echo more >>log; sleep 0.02; done`)
	d.Until("it writes", func() bool { return sizeOf(filepath.Join(turn.Dir, "log")) > 0 })
	requireStopped(t, thread, thread.Stop())
	require.False(t, writer.Alive())

	thread.RequireEnd("r1", contracts.RunStopped)
	require.Contains(t, thread.Diff("r1"), "+more\n+last words\n")
	require.Equal(t, harness.Files(t, turn.Dir), exported(t, thread))
}

func sizeOf(file string) int64 {
	info, err := os.Stat(file)
	if err != nil {
		return 0
	}
	return info.Size()
}

func TestAPauseACrashAndAnIdleTeardownEachLeaveACheckpoint(t *testing.T) {
	d, thread := start(t, harness.Options{Config: parking})
	turn := begin(d, thread, "work")
	harness.Sh(t, turn.Dir, "echo before the pause >notes")
	turn.Ask("c1", "make")
	requirePaused(t, thread, turn)
	require.Contains(t, thread.Diff("r1"), "+before the pause\n")

	thread.Answer("q1", contracts.Deny)
	turn = d.Puppet.Turn()
	harness.Sh(t, turn.Dir, "echo before the crash >>notes")
	turn.Crash("oops")
	thread.RequireEnd("r2", contracts.RunFailed)
	require.Contains(t, thread.Diff("r2"), " before the pause\n+before the crash\n")

	turn = converse(t, d, thread, "r3", "go on")
	harness.Sh(t, turn.Dir, "echo between runs >>notes")
	requireStopped(t, thread, thread.Stop())
	require.Empty(t, thread.Diff("r3"))
	require.Contains(t, thread.Diff(""), "+between runs\n")
}

func TestAnOversizedFileFailsNoRunAndHoldsTheThreadUntilItIsGone(t *testing.T) {
	d, thread := startInRepository(t, "max_checkpoint: 64KiB")
	first := edit(t, d, thread, "first", "echo two >>readme; head -c 100000 /dev/zero >dump")
	require.Regexp(t, `"dump".*execution\.max_checkpoint`, harness.Await[*contracts.CheckpointTaken](thread, harness.InRun("r1")).Omitted)
	require.Contains(t, thread.Changes("r1").Unsaved, "dump")
	require.Contains(t, thread.Diff("r1"), "+two\n")

	other := d.Add("execution")
	drain(t, d, thread)
	require.Contains(t, thread.Get().Stays, "dump")
	require.Equal(t, first.Dir, edit(t, d, thread, "second", "rm dump").Dir)
	require.Contains(t, thread.Diff(""), "+two\n")
	require.Empty(t, thread.Changes("").Unsaved)

	third := converse(t, d, thread, "r3", "third")
	require.True(t, other.Has(third.Dir))
	require.Equal(t, "one\ntwo\n", harness.Files(t, third.Dir)["readme"])
}

// startInFolder is start for a thread that works in the user's own clone of project.
func startInFolder(t *testing.T) (*harness.Deployment, *harness.Thread) {
	t.Helper()
	dir := harness.Repository(t, project)
	d, thread := start(t, harness.Options{Config: fmt.Sprintf("execution: {workspace_roots: [%q]}", dir)})
	thread.Setup.Workspace.Dir = dir
	return d, thread
}

func TestAFoldersDiffLeavesTheUsersRepositoryAndTheObjectStoreAlone(t *testing.T) {
	d, thread := startInFolder(t)
	dir := thread.Setup.Workspace.Dir
	harness.Sh(t, dir, `git branch other; echo stashed >>readme; git stash -q; echo staged >staged; git add staged; echo unstaged >>tool`)
	repository := harness.Files(t, filepath.Join(dir, ".git"))
	before := harness.Repository(t, `cp -a "`+dir+`/." .; rm -rf .git`)

	// The noise makes a checkpoint that takes several reads.
	edit(t, d, thread, "work", everyKind+"; head -c 600000 /dev/urandom >noise")
	require.Contains(t, thread.Diff("r1"), " one\n+two\n")
	require.NotContains(t, thread.Diff("r1"), "staged", "the user's own changes are not the agent's")
	require.Equal(t, harness.Files(t, dir), harness.Applied(t, before, thread.Patch()))
	require.Equal(t, repository, harness.Files(t, filepath.Join(dir, ".git")))
	require.Empty(t, thread.Objects())

	require.Equal(t, contracts.CodeUnsupported, d.Thread("copy", "").Try(&contracts.Fork{From: thread.Thread}).Code)
	d.Node.Stop()
	require.ErrorContains(t, d.Client.Diff(t.Context(), io.Discard, thread.Thread, thread.Changes("")), "does not answer")
}
