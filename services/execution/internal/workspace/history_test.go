package workspace

import (
	"bytes"
	"crypto/rand"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/wire"
)

// shell runs commands as an agent of the node would.
func (n node) shell(tb testing.TB, dir, commands string) string {
	tb.Helper()
	cmd := exec.CommandContext(tb.Context(), "sh", "-ec", commands)
	cmd.Dir = dir
	cmd.Env = append(n.environ(), "GIT_AUTHOR_NAME=A", "GIT_AUTHOR_EMAIL=a@example.com", "GIT_COMMITTER_NAME=A", "GIT_COMMITTER_EMAIL=a@example.com")
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(tb, err, "%s", &stderr)
	return strings.TrimSpace(string(out))
}

func noise(size int) string {
	content := make([]byte, size)
	rand.Read(content)
	return string(content)
}

// Each does something to the repository that the random test does not, and asks about it.
func TestUnusualRepositoriesSurviveAMove(t *testing.T) {
	t.Parallel()
	const history = "git log --all --format='%H %s'; git status --short --branch"
	for name, c := range map[string]struct {
		empty   bool
		do, ask string
	}{
		"one that the agent began":  {empty: true, do: "git init -q; echo 1 >a; git add a; git commit -qm one; echo 2 >a", ask: history},
		"one without a commit":      {empty: true, do: "git init -q -b topic; echo 1 >a; git add a", ask: "git status --short --branch"},
		"a clone inside":            {do: `git clone -q "$(git remote get-url origin)" in; cd in; echo 3 >a; git commit -qam inner; echo 4 >a`, ask: "cd in; " + history},
		"a linked work tree inside": {do: "git worktree add -q wt -b topic; cd wt; echo 3 >a; git commit -qam linked; echo 4 >a", ask: "git log -1 --format=%s topic; cd wt; git status --short --branch"},
		"a new submodule":           {do: `git -c protocol.file.allow=always submodule -q add "$(git remote get-url origin)" lib; git commit -qm add; echo 3 >lib/a`, ask: history + "; cd lib; " + history},
		"an orphan branch":          {do: "git switch -q --orphan pages; echo 1 >index; git add index; git commit -qm pages", ask: history},
		"a repository begun again":  {do: "rm -rf .git; git init -q; git add .; git commit -qm again", ask: history},
		"a repository removed":      {do: "rm -rf .git; echo 3 >a", ask: "cat a"},
		"an unfinished rebase":      {do: "git switch -qc topic HEAD~; echo 3 >a; git commit -qam mine; git rebase trunk || true", ask: "git status --short; git rebase --abort; " + history},
		"a bisection":               {do: "echo 3 >a; git commit -qam three; git bisect start HEAD HEAD~2", ask: "git bisect log; git bisect reset 2>&1; " + history},
		"a partial clone inside": {
			do:  `git config --global uploadpack.allowFilter true; git clone -q --filter=blob:none "file://$(git remote get-url origin)" in; cd in; git tag -am v v; echo 3 >a`,
			ask: "cd in; git fsck --connectivity-only; git describe; git show HEAD~:a; " + history,
		},
		"a submodule's commit on a side branch": {
			do: `git config --global protocol.file.allow always; git submodule -q add "$(git remote get-url origin)" lib; git commit -qm add
				git switch -qc topic; (cd lib; git switch -q --detach; echo 3 >a; git commit -qam inner); git commit -qam bump; git switch -q trunk; git submodule -q update`,
			ask: "git -C lib show $(git rev-parse topic:lib):a",
		},
		"notes": {do: "git notes add -m remark", ask: "git notes show"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n, ws := newNode(t), contracts.Workspace{}
			if !c.empty {
				ws.Repo = newRepo(t, files{"a": "1\n"})
				commit(t, ws.Repo, files{"a": "2\n"})
			}
			f := n.open(t, ws, wire.Place{})
			n.shell(t, f.Path(), c.do)
			taken := take(t, f)
			assert.Empty(t, taken.Omitted)
			moved := n.moved(t, ws, taken.Checkpoint)
			assert.Equal(t, contents(t, f.Path()), contents(t, moved.Path()))
			assert.Zero(t, take(t, moved).Files)
			assert.Equal(t, n.shell(t, f.Path(), c.ask), n.shell(t, moved.Path(), c.ask))
		})
	}
}

func TestTheBaseFollowsUpstream(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"rebase", "merge --no-edit"} {
		n, ws := newNode(t), contracts.Workspace{Repo: newRepo(t, files{"both": "1\n\n\n\n2\n"})}
		f := n.open(t, ws, wire.Place{})
		commit(t, f.Path(), files{"both": "mine\n\n\n\n2\n"})
		first := take(t, f)
		upstream := commit(t, ws.Repo, files{"both": "1\n\n\n\ntheirs\n", "new": "theirs\n"})
		n.shell(t, f.Path(), "git fetch -q; git "+how+" -q origin/trunk")

		taken := take(t, f)
		assert.Equal(t, upstream, taken.Base, how)
		assert.Zero(t, taken.Files, how)
		assert.Empty(t, diff(t, n.store.Open, contracts.Changes{From: first.Commit, Checkpoint: taken.Checkpoint}), how)
		whole := diff(t, n.store.Open, contracts.Changes{Checkpoint: taken.Checkpoint})
		assert.Contains(t, whole, "+mine", how)
		assert.NotContains(t, whole, "theirs", how)
	}
}

func TestAPushLeavesTheAgentsWorkItsOwn(t *testing.T) {
	t.Parallel()
	n, ws := newNode(t), contracts.Workspace{Repo: newRepo(t, files{"a": "1\n"}), Ref: "topic"}
	run(t, ws.Repo, "branch", "topic")
	f := n.open(t, ws, wire.Place{})
	n.shell(t, f.Path(), "echo 2 >a; git commit -qam mine; git push -q")
	taken := take(t, f)
	assert.Equal(t, 1, taken.Files)

	moved := n.moved(t, ws, taken.Checkpoint)
	n.shell(t, moved.Path(), "echo 3 >a; git commit -qam more; git push -q; git fetch -q")
	assert.Contains(t, diff(t, n.store.Open, contracts.Changes{Checkpoint: take(t, moved).Checkpoint}), "-1\n+3\n")
}

func TestWorkThatGitHidesIsNamed(t *testing.T) {
	t.Parallel()
	n, ws := newNode(t), contracts.Workspace{Repo: newRepo(t, files{"a": "1\n", ".gitignore": ".trees/\n"})}
	f := n.open(t, ws, wire.Place{})
	const named = `the linked work tree ".trees/x" has work that is not committed to a branch`
	for _, step := range [][2]string{
		{"git worktree add -q --detach .trees/x", ""},
		{"echo 2 >.trees/x/a", named},
		{"git -C .trees/x commit -qam work", named},
		{"git -C .trees/x switch -qc topic", ""},
	} {
		n.shell(t, f.Path(), step[0])
		assert.Equal(t, step[1], take(t, f).Omitted, step[0])
	}

	n.shell(t, f.Path(), "echo .env >.git/info/exclude; echo SECRET >.env; : >.git/HEAD")
	_, err := f.Checkpoint(t.Context(), Never)
	assert.ErrorContains(t, err, ".git is damaged")
}

func TestARestoreGetsPastTheLocksOfAKilledGit(t *testing.T) {
	t.Parallel()
	n, ws := newNode(t), contracts.Workspace{Repo: newRepo(t, files{"a": "1\n"})}
	f := n.open(t, ws, wire.Place{})
	first := take(t, f).Checkpoint
	n.shell(t, f.Path(), "git commit -q --allow-empty -m two; touch .git/index.lock .git/refs/heads/trunk.lock")
	n.rewind(t, ws, take(t, f).Checkpoint, first)
	assert.Equal(t, first.Base, run(t, f.Path(), "rev-parse", "HEAD"))
}

func TestWhatGitKeepsOutOfSightIsNotStored(t *testing.T) {
	t.Parallel()
	n, ws := newNode(t), contracts.Workspace{Repo: newRepo(t, files{".gitattributes": "*.enc filter=cipher\n*.age filter=public\n", "local.ini": "1\n", ".gitignore": "*.key\n"})}
	f := n.open(t, ws, wire.Place{})
	n.shell(t, f.Path(), `
		git config filter.cipher.clean '`+cipher+`'; git config filter.cipher.smudge '`+cipher+`'; echo SECRET >vault.enc
		git config filter.public.clean '`+cipher+`'; git config filter.public.smudge false; echo SECRET >sealed.age
		git config http.extraHeader 'Authorization: SECRET'; git config credential.helper '!echo password=SECRET'
		git remote add fork https://me:SECRET@example.com/app.git; git remote add other 'https://example.com/app.git?token=SECRET'
		git update-index --skip-worktree local.ini; echo SECRET >local.ini
		git init -q inner; echo SECRET >inner/id.key; echo plain >inner/a`)
	taken := take(t, f)
	objects := stored(t, n.store.Open, taken.Checkpoint)
	assert.Contains(t, objects, "FRPERG")
	assert.NotContains(t, objects, "SECRET")

	moved, inexact, err := n.another(t).prepare(t.Context(), ws, wire.Place{Checkpoint: taken.Checkpoint})
	require.NoError(t, err)
	assert.Equal(t, `"sealed.age" is as git would commit it, as its filter did not give it back`, inexact)
	assert.Equal(t, "SECRET\nhttps://example.com/app.git", n.shell(t, moved.Path(), "cat vault.enc; git remote get-url fork"))
}

func TestTheAgentsLargeFilesOfLFSSurviveAMove(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("git-lfs"); err != nil {
		t.Skip("git-lfs is not installed")
	}
	n, ws := newNode(t), contracts.Workspace{Repo: newRepo(t, files{".gitattributes": "*.bin filter=lfs -text\n"})}
	n.shell(t, n.home, "git lfs install --skip-repo")
	f := n.open(t, ws, wire.Place{})
	committed := noise(5000)
	write(t, f.Path(), files{"model.bin": committed})
	n.shell(t, f.Path(), "git add .; git commit -qm model")
	write(t, f.Path(), files{"model.bin": noise(5000), "new.bin": noise(5000)})
	want := contents(t, f.Path())
	taken := take(t, f)
	assert.Equal(t, 2, strings.Count(diff(t, n.store.Open, contracts.Changes{Checkpoint: taken.Checkpoint}), "+oid sha256:"))
	gaps, err := checkpoint.GapsOf(t.Context(), n.store.Open, taken.Checkpoint)
	require.NoError(t, err)
	assert.Equal(t, checkpoint.Gaps{LFS: 3}, gaps)

	moved := n.moved(t, ws, taken.Checkpoint)
	assert.Equal(t, want, contents(t, f.Path()))
	assert.Equal(t, want, contents(t, moved.Path()))
	n.shell(t, moved.Path(), "git checkout -q model.bin")
	assert.Equal(t, committed, contents(t, moved.Path())["model.bin"])
}

func TestACommitThatIsTooLargeIsNamedAndTheFilesAreSaved(t *testing.T) {
	t.Parallel()
	n, ws := newNode(t), contracts.Workspace{Repo: newRepo(t, files{"a": "1\n"})}
	f := n.open(t, ws, wire.Place{})
	commit(t, f.Path(), files{"a": "2\n", "dump": noise(2 << 20)})
	taken := take(t, f)
	assert.Contains(t, taken.Omitted, `the new commits of the repository have 2.0 MiB, over execution.max_checkpoint (1.0 MiB); their largest file is "dump"`)
	assert.Equal(t, files{"a": "2\n"}, contents(t, n.moved(t, ws, taken.Checkpoint).Path()))

	n.shell(t, f.Path(), "git rm -q dump; git commit -q --amend -m small")
	taken = take(t, f)
	assert.Empty(t, taken.Omitted)
	assert.Equal(t, "small", run(t, n.moved(t, ws, taken.Checkpoint).Path(), "log", "-1", "--format=%s"))
}

func TestAPatchWithWorkInASubmoduleApplies(t *testing.T) {
	t.Parallel()
	n, ws := newNode(t), contracts.Workspace{Repo: newRepo(t, files{"a": "1\n"})}
	n.shell(t, ws.Repo, "git config --global protocol.file.allow always; git submodule -q add "+newRepo(t, files{"b": "1\n", "c": "1\n"})+" lib; git commit -qm lib")
	f := n.open(t, ws, wire.Place{})
	n.shell(t, f.Path(), "git submodule -q update --init; cd lib; echo 2 >b; git commit -qam inner; echo 2 >c")
	var patch bytes.Buffer
	require.NoError(t, checkpoint.Patch(t.Context(), &patch, n.store.Open, contracts.Changes{Checkpoint: take(t, f).Checkpoint}))

	out := t.TempDir()
	write(t, out, files{"patch": patch.String()})
	n.shell(t, out, "git clone -q --recurse-submodules "+ws.Repo+" app; cd app; git apply ../patch")
	assert.Equal(t, contents(t, f.Path()), contents(t, filepath.Join(out, "app")))
}
