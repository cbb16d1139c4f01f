package scenarios

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/blob"
)

// sideWork leaves work in each place that a repository has for it.
const sideWork = `
git switch -qc side; echo side >side; git add side; git commit -qm 'On the side'; git tag mark
git switch -q main; echo idea >>readme; git stash push -qm idea
echo staged >staged; git add staged; echo unstaged >>staged; echo new >new`

// work is what a folder has, in its files and in its git.
type work struct {
	files map[string]string
	git   string
}

func workIn(t *testing.T, dir string) work {
	t.Helper()
	return work{harness.Files(t, dir), harness.GitState(t, dir)}
}

func (w work) requireIn(t *testing.T, dir string) {
	t.Helper()
	require.Equal(t, w.files, harness.Files(t, dir))
	require.Equal(t, w.git, harness.GitState(t, dir))
}

// shelve archives a thread, and unarchives it once its folder is gone.
func shelve(d *harness.Deployment, thread *harness.Thread, dir string) {
	thread.Do(new(contracts.Archive))
	awaitGone(d, dir)
	thread.Do(new(contracts.Unarchive))
}

// requireNoAlarm checks that nothing was ever said to be unsaved, lost or not restored.
func requireNoAlarm(t *testing.T, thread *harness.Thread) {
	t.Helper()
	for _, e := range thread.Events() {
		switch data := e.Data.(type) {
		case *contracts.CheckpointFailed, *contracts.WorkspaceLost, *contracts.RewindFailed:
			require.Failf(t, "an alarm", "%s: %+v", e.Type, data)
		case *contracts.CheckpointTaken:
			require.Empty(t, data.Omitted)
		case *contracts.WorkspacePrepared:
			require.Empty(t, data.Inexact)
		case *contracts.SaveEnded:
			require.Empty(t, data.Unsaved)
		}
	}
}

func changedFiles(t *testing.T, d *harness.Deployment, thread *harness.Thread, run string) []contracts.FileChange {
	t.Helper()
	files, err := d.Client.Stat(t.Context(), thread.Thread, thread.Changes(run))
	require.NoError(t, err)
	return files
}

func TestBranchesAndStashesOutlastAnArchiveAForkAndAMove(t *testing.T) {
	d, thread := startInRepository(t, "")
	first := edit(t, d, thread, "work", sideWork).Dir
	want := workIn(t, first)
	require.Regexp(t, `(?s)refs/heads/side.*refs/tags/mark.*On main: idea`, want.git)

	shelve(d, thread, first)
	second := converse(t, d, thread, "r2", "after the archive").Dir
	want.requireIn(t, second)

	fork := d.Thread("fork", "")
	fork.Do(&contracts.Fork{From: thread.Thread})
	want.requireIn(t, converse(t, d, fork, "r1", "after the fork").Dir)

	other := d.Add("execution")
	require.NoError(t, d.Client.Drain(t.Context(), thread.Get().Node))
	thread.Await("environment.released", harness.Where(func(r *contracts.EnvironmentReleased) bool { return r.Epoch == 2 }))
	third := converse(t, d, thread, "r3", "after the move").Dir
	require.True(t, other.Has(third))
	awaitGone(d, second)
	want.requireIn(t, third)
	require.Equal(t, "side\none\nidea", harness.Sh(t, third, "git fsck --no-dangling --no-progress; git show side:side stash:readme"))
	require.Empty(t, thread.Diff("r2")+thread.Diff("r3")+fork.Diff("r1"))
	requireNoAlarm(t, thread)
	requireNoAlarm(t, fork)
}

func TestABundleHasTheAgentsCommitsWithTheirAuthorsAndMessages(t *testing.T) {
	d, thread := startInRepository(t, "")
	repo := thread.Setup.Workspace.Repo
	dir := edit(t, d, thread, "commit", `
		echo two >>readme; git commit -qam 'Count to two' -m 'One was too few.' --author 'Bo <bo@example.com>'
		git rm -q old; git commit -qm 'Drop what is old'`).Dir
	clone := harness.Fetched(t, repo, thread.Bundle())
	require.Equal(t, "Ann <ann@example.com> Drop what is old\n\nBo <bo@example.com> Count to two\n\nOne was too few.",
		harness.Sh(t, clone, "git log --format='%an <%ae> %B' main..belay/main"))
	head := harness.Sh(t, dir, "git rev-parse HEAD")
	require.Equal(t, head, harness.Sh(t, clone, "git rev-parse belay/main"))

	edit(t, d, thread, "go on", sideWork)
	clone = harness.Fetched(t, repo, thread.Bundle())
	require.Equal(t, head, harness.Sh(t, clone, "git rev-parse belay/main~"), "what is uncommitted is one more commit")
	require.Contains(t, harness.Sh(t, clone, "git log --branches --format=%s"), "On the side")
	harness.Sh(t, clone, "git switch -q belay/main")
	require.Equal(t, harness.Files(t, dir), harness.Files(t, clone))
}

func TestAnEditInASubmoduleIsShownAndOutlastsAnArchive(t *testing.T) {
	const update = "git -c protocol.file.allow=always submodule -q update --init"
	for name, c := range map[string]struct{ setup, agent string }{
		"that setup fetched":     {setup: update},
		"that the agent fetched": {agent: update},
	} {
		t.Run(name, func(t *testing.T) {
			d, thread := startWithSetupAndWalls(t, c.setup, true)
			harness.Sh(t, thread.Setup.Workspace.Repo, `git -c protocol.file.allow=always submodule -q add "$1" lib; git commit -qm lib`,
				harness.Repository(t, "echo inner >code; echo inner >other"))
			dir := edit(t, d, thread, "work", c.agent+"\ncd lib; echo committed >>other; git commit -qam mine; echo edited >>code").Dir
			require.Contains(t, thread.Diff("r1"), "+++ b/lib/code\n@@ -1 +1,2 @@\n inner\n+edited\n")
			require.Contains(t, thread.Diff(""), " inner\n+committed\n")
			want := workIn(t, dir)

			shelve(d, thread, dir)
			want.requireIn(t, converse(t, d, thread, "r2", "go on").Dir)
			require.Empty(t, thread.Diff("r2"))
			requireNoAlarm(t, thread)
		})
	}
}

// storedContent returns all that is in the packs of a thread's checkpoints, unpacked.
func storedContent(t *testing.T, d *harness.Deployment, thread *harness.Thread) string {
	t.Helper()
	dir := t.TempDir()
	harness.Sh(t, dir, "git init -q")
	for _, taken := range harness.All[*contracts.CheckpointTaken](thread) {
		object, err := blob.Open(t.Context(), d.JS, thread.Project, contracts.CheckpointObject(thread.Thread, taken.Commit))
		require.NoError(t, err)
		stored, err := io.ReadAll(object)
		require.NoError(t, err)
		require.NoError(t, object.Close())
		_, pack, _ := bytes.Cut(stored, []byte("\n\n"))
		require.NoError(t, os.WriteFile(filepath.Join(dir, "pack"), pack, 0o600))
		harness.Sh(t, dir, "git unpack-objects -q <pack")
	}
	return harness.Sh(t, dir, "git cat-file --batch-all-objects --batch")
}

func TestAFileThatTheUsersGitIgnoresIsInNoStoredObject(t *testing.T) {
	d, thread := startInRepository(t, "")
	home := filepath.Join(d.Node.Data, "home")
	harness.Sh(t, home, "mkdir -p .config/git; echo .envrc >.config/git/ignore")
	dir := edit(t, d, thread, "work", "echo TOKEN=first-secret >.envrc; echo harmless >notes").Dir

	// The rules count as they are at each checkpoint.
	harness.Sh(t, home, `printf '.envrc\n*.key\n' >ignore; git config -f .gitconfig core.excludesFile '~/ignore'`)
	edit(t, d, thread, "more", "mkdir src; echo second-secret | tee src/.envrc >src/deploy.key; echo innocent >src/code")
	shelve(d, thread, dir)

	stored := storedContent(t, d, thread)
	require.Contains(t, stored, "harmless")
	require.Contains(t, stored, "innocent")
	require.NotContains(t, stored, "-secret")
	require.Len(t, thread.Objects(), len(harness.All[*contracts.CheckpointTaken](thread)), "each object was looked at")
	require.Equal(t, []contracts.FileChange{{Path: "notes", Added: 1}, {Path: "src/code", Added: 1}}, changedFiles(t, d, thread, ""))
}

func TestWhatSetupPullsFromGitLFSIsInNoPatch(t *testing.T) {
	if _, err := exec.LookPath("git-lfs"); err != nil {
		require.Empty(t, os.Getenv("CI"), err)
		t.Skip("install git-lfs to run this test")
	}
	const size = 300_000
	d, thread := startWithSetupAndWalls(t, "git lfs install --local && git lfs pull", true)
	repo := thread.Setup.Workspace.Repo
	harness.Sh(t, repo, fmt.Sprintf(`git lfs install --local; git lfs track '*.bin'
		head -c %d /dev/urandom >model.bin; git add -A; git commit -qm model`, size))
	thread.Setup.Workspace.Repo = "file://" + repo

	dir := edit(t, d, thread, "work", "echo two >>readme").Dir
	require.EqualValues(t, size, sizeOf(filepath.Join(dir, "model.bin")))
	require.Regexp(t, `^diff --git a/readme b/readme\n(.*\n){4} one\n\+two\n$`, thread.Patch())
	require.Less(t, len(storedContent(t, d, thread)), size/10)

	want := workIn(t, dir)
	shelve(d, thread, dir)
	want.requireIn(t, converse(t, d, thread, "r2", "go on").Dir)
	requireNoAlarm(t, thread)
}

func TestWhatAPersonCommitsInAFolderBetweenRunsIsNoRunsChange(t *testing.T) {
	d, thread := startInFolder(t)
	dir := thread.Setup.Workspace.Dir
	edit(t, d, thread, "work", "echo two >>readme")
	harness.Sh(t, dir, "echo while the agent idles >mine; git add mine; git commit -qm mine")
	converse(t, d, thread, "r2", "look")
	require.Empty(t, thread.Diff("r2"))
	require.True(t, harness.Await[*contracts.CheckpointTaken](thread, harness.InRun("r2")).Found)

	requireStopped(t, thread, thread.Stop())
	harness.Sh(t, dir, "echo while there is no agent >>mine; git commit -qam more")
	edit(t, d, thread, "work", "echo three >>readme")
	require.Equal(t, []contracts.FileChange{{Path: "readme", Added: 1}}, changedFiles(t, d, thread, "r3"))
}

func TestAfterARebaseOrAMergeAnExportHasOnlyTheAgentsChange(t *testing.T) {
	d, _ := startInRepository(t, "")
	for _, how := range []string{"rebase", "no-rebase"} {
		thread, repo := d.Thread(how, "puppet"), harness.Repository(t, project)
		thread.Setup.Workspace.Repo = repo
		edit(t, d, thread, "work", "echo two >>readme; git commit -qam mine")
		harness.Sh(t, repo, "echo upstream | tee theirs >>old; git add -A; git commit -qm theirs")
		dir := edit(t, d, thread, "catch up", "git pull -q --no-edit --"+how).Dir

		require.Equal(t, harness.Sh(t, repo, "git rev-parse main"), thread.Changes("").Base)
		require.Equal(t, []contracts.FileChange{{Path: "readme", Added: 1}}, changedFiles(t, d, thread, ""))
		require.Empty(t, thread.Diff("r2"))
		want := workIn(t, dir)
		require.Contains(t, want.files, "theirs")
		require.Equal(t, want.files, exported(t, thread))
		require.Equal(t, harness.Sh(t, dir, "git rev-parse HEAD"), harness.Sh(t, harness.Fetched(t, repo, thread.Bundle()), "git rev-parse belay/"+how))

		shelve(d, thread, dir)
		want.requireIn(t, converse(t, d, thread, "r3", "go on").Dir)
		requireNoAlarm(t, thread)
	}
}

func TestAHugeFileCostsOnlyItselfAndKeepsItsNodeFromBeingDrained(t *testing.T) {
	d, thread := start(t, harness.Options{Secured: true, Config: "execution: {" + harness.AnyRepository + "}"})
	repo := harness.Repository(t, project)
	thread.Setup.Workspace.Repo = repo
	const script = "echo two >>readme; dd if=/dev/null of=huge bs=1000000 seek=300"
	dir := edit(t, d, thread, "work", script).Dir
	require.EqualValues(t, 300_000_000, sizeOf(filepath.Join(dir, "huge")))
	require.Contains(t, harness.Await[*contracts.CheckpointTaken](thread).Omitted, "huge")
	out := mustBelay(t, d, "diff", "main")
	require.Contains(t, out, " one\n+two\n")
	require.Contains(t, out, "huge")
	require.Equal(t, contracts.CodeUnsaved, thread.Try(new(contracts.Archive)).Code)

	mustBelay(t, d, "send", "elsewhere", "--project", "beta", "--agent", "puppet", "--repo", repo, "work")
	turn := d.Puppet.Turn()
	harness.Sh(t, turn.Dir, script)
	turn.End()
	d.Add("execution")
	out = failingBelay(t, d, 14, "admin", "drain", harness.NodeName(0), "--wait")
	require.Regexp(t, `beta/elsewhere stays: .*huge`, out)
	require.Regexp(t, `default/main stays: .*huge`, out)
	require.NotContains(t, out, "is drained")
	require.FileExists(t, filepath.Join(turn.Dir, "huge"))
}

func TestFilesThatComeAndGoAllTheTimeFailNoCheckpoint(t *testing.T) {
	const runs = 12
	d, thread := startInRepository(t, "")
	turn := converse(t, d, thread, "r1", "start the watcher")
	watcher := turn.Shell(`while :; do
		mkdir -p cache/deep; for n in 1 2 3 4 5 6 7 8; do echo $n >cache/deep/$n; echo $n >tmp-$n; done
		mv tmp-1 old; rm -r cache tmp-* old; echo a file >cache; rm cache
	done`)
	for n := range runs {
		edit(t, d, thread, "work", fmt.Sprintf("echo line %d >>readme", n))
	}
	require.True(t, watcher.Alive())
	requireStopped(t, thread, thread.Stop())

	require.Empty(t, harness.All[*contracts.CheckpointFailed](thread))
	require.Empty(t, thread.Changes("").Unsaved)
	require.Equal(t, runs, strings.Count(thread.Diff(""), "+line "))
	require.Equal(t, harness.Files(t, turn.Dir), exported(t, thread))
}
