package workspace

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/disk"
)

func TestANamedFolderMustBeUnderARoot(t *testing.T) {
	t.Parallel()
	n, root := newNode(t), t.TempDir()
	n.config.WorkspaceRoots = []string{root}
	write(t, root, files{"file": ""})
	require.NoError(t, os.Symlink(t.TempDir(), filepath.Join(root, "link")))
	for name, cause := range map[string]string{"missing": "is not on node n1", "file": "is not a folder", "link": "execution.workspace_roots"} {
		_, err := n.Open(t.Context(), thread, contracts.Workspace{Dir: filepath.Join(root, name)}, wire.Place{}, n.means())
		assert.ErrorContains(t, err, cause)
	}
}

func TestANamedPartOfARepository(t *testing.T) {
	t.Parallel()
	repo := newRepo(t, files{".gitignore": "*.log\n", "other": "1", "app/a": "1\n", "app/kept.log": "1\n", "app/huge": strings.Repeat("x", 2<<20)})
	dir := filepath.Join(repo, "app")
	write(t, dir, files{"unsaved": "the user's\n"})
	require.NoError(t, unix.Mkfifo(filepath.Join(dir, "fifo"), 0o600))
	n := newNode(t)
	n.data, n.store = filepath.Join(dir, "da[t]a"), nil
	ws := contracts.Workspace{Dir: dir}
	f := n.open(t, ws, wire.Place{})
	base := *f.Prepared()
	assert.Equal(t, contracts.CheckpointTaken{Checkpoint: base}, take(t, f))

	// The baseline outlasts the objects that it borrowed.
	remove(t, repo, ".git/objects")
	write(t, repo, files{"other": "2", "app/a": "2\n", "app/kept.log": "2\n", "app/new.log": "x", "app/nested/b": "x\n"})
	run(t, filepath.Join(dir, "nested"), "init")
	remove(t, dir, "unsaved")
	require.NoError(t, unix.Mkfifo(filepath.Join(dir, "unsaved"), 0o600))
	taken := take(t, f)
	assert.Equal(t, 4, taken.Files)
	changes := contracts.Changes{Checkpoint: taken.Checkpoint}
	assert.Contains(t, diff(t, n.Kept(thread), changes), "+++ b/app/a\n@@ -1 +1 @@\n-1\n+2\n")

	require.NoError(t, n.discard(t.Context(), wire.Discard{Before: 1}))
	assert.Contains(t, diff(t, n.Kept(thread), changes), "-the user's")
	again := n.open(t, ws, wire.Place{Generation: 1, Checkpoint: taken.Checkpoint})
	assert.Nil(t, again.Prepared())
	assert.Zero(t, take(t, again).Files)

	require.NoError(t, n.discard(t.Context(), wire.Discard{Deleted: true}))
	assert.Empty(t, contents(t, n.data))
	assert.FileExists(t, filepath.Join(dir, "a"))
}

func TestANamedFolderOpensEvenIfItCannotBeTracked(t *testing.T) {
	t.Parallel()
	n, ws := newNode(t), contracts.Workspace{Dir: t.TempDir()}
	write(t, ws.Dir, files{"bulk/1": strings.Repeat("x", 600<<10), "bulk/2": strings.Repeat("y", 700<<10)})
	f := n.open(t, ws, wire.Place{})
	assert.Nil(t, f.Prepared())
	_, err := f.Checkpoint(t.Context(), Never)
	require.ErrorContains(t, err, `such as "bulk/2"`)

	write(t, ws.Dir, files{".gitignore": "bulk"})
	assert.NotNil(t, n.open(t, ws, wire.Place{}).Prepared())
	write(t, ws.Dir, files{"a": "1"})
	assert.Equal(t, 1, take(t, f).Files)
}

func TestANamedFolderWhoseRepositoryHasSHA256(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	run(t, dir, "init", "--object-format=sha256")
	commit(t, dir, files{"a": "1"})
	f := newNode(t).open(t, contracts.Workspace{Dir: dir}, wire.Place{})
	write(t, dir, files{"a": "2"})
	assert.Equal(t, 1, take(t, f).Files)
}

func TestDiscard(t *testing.T) {
	t.Parallel()
	n, outside := newNode(t), t.TempDir()
	write(t, outside, files{"a": "1"})
	var paths []string
	for _, place := range []wire.Place{{}, {Generation: 1}, {Generation: 2}, {Owner: "c1"}} {
		f := n.open(t, contracts.Workspace{}, place)
		require.NoError(t, os.Symlink(outside, filepath.Join(f.Path(), "link")))
		take(t, f)
		paths = append(paths, f.Path())
	}
	lookalike, err := n.Open(t.Context(), contracts.Ref{Project: "p", Thread: filepath.Base(paths[0])}, contracts.Workspace{}, wire.Place{}, n.means())
	require.NoError(t, err)
	paths = append(paths, lookalike.Path())
	left := func(d wire.Discard) (exist []bool) {
		require.NoError(t, n.discard(t.Context(), d))
		for _, path := range paths {
			exists, _ := disk.IsFolder(path)
			exist = append(exist, exists)
		}
		return exist
	}
	for range 2 {
		assert.Equal(t, []bool{false, false, true, true, true}, left(wire.Discard{Before: 2}))
	}
	assert.Equal(t, []bool{false, false, false, false, true}, left(wire.Discard{Deleted: true}))
	assert.Empty(t, contents(t, n.data))
	assert.Equal(t, files{"a": "1"}, contents(t, outside))
}

func TestAShadowGetsNoObjectsOfARepositoryThatAnAgentHasOnlyPointedTo(t *testing.T) {
	t.Parallel()
	secret := newRepo(t, files{"key": "secret"})
	id := run(t, secret, "rev-parse", "HEAD")
	byFile, byLink, honest := t.TempDir(), newRepo(t, nil), t.TempDir()
	write(t, byFile, files{".git": "gitdir: " + secret + "/.git\n"})
	require.NoError(t, errors.Join(os.RemoveAll(byLink+"/.git/objects"), os.Symlink(secret+"/.git/objects", byLink+"/.git/objects")))
	run(t, secret, "worktree", "add", "--quiet", "--detach", honest)
	for _, dir := range []string{byFile, byLink, honest} {
		f := newNode(t).open(t, contracts.Workspace{Dir: dir}, wire.Place{})
		_, err := os.Stat(filepath.Join(f.shadow, "objects", id[:2], id[2:]))
		assert.Equal(t, dir == honest, err == nil, dir)
	}
}
