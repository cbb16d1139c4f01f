package workspace

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/checkpoint"
	"github.com/belay-run/belay/pkg/config"
	"github.com/belay-run/belay/pkg/git"
	"github.com/belay-run/belay/pkg/wire"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
)

var thread = contracts.Ref{Project: "p", Thread: "t1"}

// node is a Keeper that allows everything, and the store that it saves to.
type node struct {
	*Keeper
	store checkpoint.Store
}

func newNode(tb testing.TB) node {
	tb.Helper()
	cfg := config.Execution{WorkspaceRoots: []string{"/"}, Repositories: []config.Repository{{URL: "**"}}, MaxCheckpoint: 1 << 20}
	return node{NewKeeper(tb.TempDir(), "n1", cfg, []string{"GIT_CONFIG_NOSYSTEM=1"}), checkpoint.Folder(tb.TempDir())}
}

// another returns a node with a disk of its own, and the same store.
func (n node) another(tb testing.TB) node {
	tb.Helper()
	return node{newNode(tb).Keeper, n.store}
}

func (n node) open(tb testing.TB, ws contracts.Workspace, place wire.Place) *Folder {
	tb.Helper()
	f, err := n.Open(tb.Context(), thread, ws, place, n.store)
	require.NoError(tb, err)
	return f
}

func take(tb testing.TB, f *Folder) contracts.CheckpointTaken {
	tb.Helper()
	taken, err := f.Checkpoint(tb.Context())
	require.NoError(tb, err)
	return taken
}

func diff(tb testing.TB, open checkpoint.Source, c contracts.Changes) string {
	tb.Helper()
	var out bytes.Buffer
	require.NoError(tb, checkpoint.Diff(tb.Context(), &out, open, c))
	return out.String()
}

// run is git as a person would use it.
func run(tb testing.TB, dir string, args ...string) string {
	tb.Helper()
	out, err := git.Runner{Dir: dir}.With("GIT_AUTHOR_NAME=A", "GIT_AUTHOR_EMAIL=a@example.com", "GIT_COMMITTER_NAME=A", "GIT_COMMITTER_EMAIL=a@example.com").Output(tb.Context(), args...)
	require.NoError(tb, err)
	return out
}

type files map[string]string

func write(tb testing.TB, dir string, content files) {
	tb.Helper()
	for name, text := range content {
		path := filepath.Join(dir, name)
		require.NoError(tb, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(tb, os.WriteFile(path, []byte(text), 0o600))
	}
}

func script(tb testing.TB, path, body string) string {
	tb.Helper()
	write(tb, "/", files{path: "#!/bin/sh\n" + body + "\n"})
	require.NoError(tb, os.Chmod(path, 0o700)) //nolint:gosec // It is a program.
	return path
}

func remove(tb testing.TB, dir string, names ...string) {
	tb.Helper()
	for _, name := range names {
		require.NoError(tb, os.RemoveAll(filepath.Join(dir, name)))
	}
}

func commit(tb testing.TB, dir string, content files) string {
	tb.Helper()
	write(tb, dir, content)
	run(tb, dir, "add", "--force", ".")
	run(tb, dir, "commit", "--quiet", "--message=work")
	return run(tb, dir, "rev-parse", "HEAD")
}

func newRepo(tb testing.TB, content files) string {
	tb.Helper()
	dir := disk.Resolved(tb.TempDir())
	run(tb, dir, "init", "--quiet", "--initial-branch=trunk")
	if content != nil {
		commit(tb, dir, content)
	}
	return dir
}

// contents describes all that a checkpoint keeps of a folder.
func contents(tb testing.TB, dir string) files {
	tb.Helper()
	found := files{}
	require.NoError(tb, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		name, _ := disk.Within(dir, path)
		switch {
		case err != nil:
			return err
		case info.IsDir() && info.Name() == ".git":
			return filepath.SkipDir
		case info.Mode().Type() == fs.ModeSymlink:
			target, err := os.Readlink(path)
			found[name] = "link to " + target
			return err
		case info.Mode().IsRegular() && info.Mode()&0o100 != 0:
			found[name] = "program " + gitdir.ReadSmall(path)
		case info.Mode().IsRegular():
			found[name] = gitdir.ReadSmall(path)
		}
		return nil
	}))
	return found
}

// countProcesses puts a git on the PATH that counts. Each call of the result returns
// the number since the call before.
func countProcesses(t *testing.T) func() int {
	t.Helper()
	dir := t.TempDir()
	log := filepath.Join(dir, "log")
	script(t, filepath.Join(dir, "git"), "printf x >>'"+log+"'; PATH=${PATH#*:} exec git \"$@\"")
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	return func() int {
		defer remove(t, dir, "log")
		return len(gitdir.ReadSmall(log))
	}
}
