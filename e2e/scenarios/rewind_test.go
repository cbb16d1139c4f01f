package scenarios

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

// rewind waits until a rewind has happened.
func rewind(thread *harness.Thread, cmd contracts.Rewind) {
	accepted := thread.Do(&cmd).Seq
	thread.Await("thread.rewound", func(e contracts.Event) bool { return e.Seq >= accepted })
}

func TestARewindTakesBackFilesCommitsAndWordsAndCanBeUndone(t *testing.T) {
	d, thread := startInRepository(t, "")
	dir := edit(t, d, thread, "one", "mkdir build; echo ignored >build/out"+sideWork).Dir
	early := workIn(t, dir)
	idle := edit(t, d, thread, "two", everyKind+"; git add -A; git commit -qm wrong; git branch -qD side; git stash drop -q; git switch -qc astray")
	harness.Sh(t, dir, "echo by hand >mine")
	late := workIn(t, dir)

	rewind(thread, contracts.Rewind{Run: "r1"})
	require.False(t, idle.Alive())
	early.requireIn(t, dir)
	require.Equal(t, thread.Diff("r1"), thread.Diff(""))
	turn := converse(t, d, thread, "r3", "three")
	require.Equal(t, dir, turn.Dir)
	require.Equal(t, []string{"one"}, retold(turn))
	require.Empty(t, thread.Diff("r3"))

	rewind(thread, contracts.Rewind{Undo: true})
	late.requireIn(t, dir)
	require.Equal(t, []string{"one", "two"}, retold(converse(t, d, thread, "r4", "four")))
	require.Contains(t, thread.Diff(""), "+by hand\n")
	requireNoAlarm(t, thread)
}

func TestARewindInAFolderLeavesItsRepositoryAloneAndLosesNoEditOfAPersons(t *testing.T) {
	d, thread := startInFolder(t)
	dir := thread.Setup.Workspace.Dir
	harness.Sh(t, dir, "echo before the thread >draft")
	edit(t, d, thread, "one", "echo two >>readme")
	early := harness.Files(t, dir)
	edit(t, d, thread, "two", everyKind)
	requireStopped(t, thread, thread.Stop())
	harness.Sh(t, dir, "echo by hand | tee mine >>readme; git add mine; git commit -qm mine; mkdir build; echo ignored >build/out")
	late, repository := harness.Files(t, dir), harness.Files(t, filepath.Join(dir, ".git"))

	rewind(thread, contracts.Rewind{Run: "r1"})
	early["build/out"] = late["build/out"]
	require.Equal(t, early, harness.Files(t, dir))
	require.Equal(t, repository, harness.Files(t, filepath.Join(dir, ".git")))

	harness.Sh(t, dir, "echo after the rewind >>draft")
	between := harness.Files(t, dir)
	rewind(thread, contracts.Rewind{Undo: true})
	require.Equal(t, late, harness.Files(t, dir))
	rewind(thread, contracts.Rewind{Undo: true})
	require.Equal(t, between, harness.Files(t, dir))
	require.Equal(t, repository, harness.Files(t, filepath.Join(dir, ".git")))
	require.Empty(t, thread.Objects())
	requireNoAlarm(t, thread)
}

func TestARewindThatIsRefusedSaysWhyAndChangesNothing(t *testing.T) {
	d, thread := startInRepository(t, "")
	edit(t, d, thread, "one", sideWork)
	turn := begin(d, thread, "two")
	harness.Sh(t, turn.Dir, everyKind)
	want := workIn(t, turn.Dir)
	refused := func(cmd contracts.Rewind, code contracts.Code, says string) {
		t.Helper()
		receipt := thread.Try(&cmd)
		require.Equal(t, code, receipt.Code, receipt.Detail)
		require.Contains(t, receipt.Detail, says)
		want.requireIn(t, turn.Dir)
		require.True(t, turn.Alive())
	}
	refused(contracts.Rewind{Run: "r1"}, contracts.CodeBusy, "at work")
	turn.End()
	thread.RequireEnd("r2", contracts.RunCompleted)
	refused(contracts.Rewind{Run: "r9"}, contracts.CodeNotFound, "r9")
	refused(contracts.Rewind{Undo: true}, contracts.CodeNotFound, "nothing to undo")
	damage(t, d, thread, "r1")
	refused(contracts.Rewind{Run: "r1"}, contracts.CodeDamaged, thread.Changes("r1").Commit)

	require.Empty(t, harness.All[*contracts.RewindRequested](thread))
	next := converse(t, d, thread, "r3", "three")
	require.Same(t, turn.Process, next.Process)
	require.Len(t, next.Content, 1, "the agent has its conversation, and needs no transcript")
	thread.Do(new(contracts.Save)) // The auditor would find the damage.
	require.Empty(t, harness.Await[*contracts.SaveEnded](thread).Unsaved)
}
