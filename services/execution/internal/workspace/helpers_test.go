package workspace

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/git"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
	"github.com/belay-run/belay/services/execution/internal/shim"
	"github.com/belay-run/belay/services/execution/internal/worktree"
)

var thread = contracts.Ref{Project: "p", Thread: "t1"}

func TestMain(m *testing.M) {
	if worktree.Invoked() {
		os.Exit(worktree.Main()) //nolint:forbidigo // It is the worker's main.
	}
	m.Run()
}

// node is a Keeper that allows everything, the store that it saves to, and the HOME of its agents.
type node struct {
	*Keeper
	store checkpoint.Store
	home  string
}

func newNode(tb testing.TB) node {
	tb.Helper()
	cfg := config.Execution{WorkspaceRoots: []string{"/"}, Repositories: []config.Repository{{URL: "**"}}, MaxCheckpoint: 1 << 20}
	return node{NewKeeper(tb.TempDir(), "n1", cfg, []string{"GIT_CONFIG_NOSYSTEM=1"}), checkpoint.Folder(tb.TempDir()), tb.TempDir()}
}

// another returns a node with a disk of its own, and the same store.
func (n node) another(tb testing.TB) node {
	tb.Helper()
	n.Keeper = NewKeeper(tb.TempDir(), "n2", n.config, []string{"GIT_CONFIG_NOSYSTEM=1"})
	return n
}

// inWorker is set for all that a worker starts.
const inWorker = "BELAY_TEST_IN_WORKER"

func (n node) environ() []string {
	return []string{"PATH=" + os.Getenv("PATH"), "HOME=" + n.home, "GIT_CONFIG_NOSYSTEM=1"}
}

func (n node) means() Means { return Means{Store: n.store, Launch: n.launch} }

func (n node) launch(ctx context.Context, dir, _ string) (io.WriteCloser, io.Reader, func() error, error) {
	program, err := shim.Executable()
	if err != nil {
		return nil, nil, nil, err
	}
	cmd := exec.CommandContext(context.WithoutCancel(ctx), program)
	cmd.Args, cmd.Dir, cmd.Stderr = []string{worktree.ProcessName}, dir, os.Stderr
	cmd.Env = append(n.environ(), inWorker+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if n.user != nil {
		cmd.SysProcAttr.Credential = &n.user.Credential
	}
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return nil, nil, nil, err
	}
	return stdin, stdout, func() error {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // Until the wait, the group cannot be another's.
		_ = cmd.Wait()
		return nil
	}, nil
}

// prepare does all that a node does before an agent starts.
func (n node) prepare(ctx context.Context, ws contracts.Workspace, place wire.Place) (f *Folder, inexact string, err error) {
	if f, err = n.Open(ctx, thread, ws, place, n.means()); err != nil {
		return nil, "", err
	}
	inexact, err = f.SetUp(ctx, func(command string, _ []string) error {
		setup := exec.CommandContext(ctx, "sh", "-ec", command)
		setup.Dir, setup.Env = f.path, n.environ()
		return setup.Run()
	})
	return f, inexact, err
}

func (n node) open(tb testing.TB, ws contracts.Workspace, place wire.Place) *Folder {
	tb.Helper()
	f, inexact, err := n.prepare(tb.Context(), ws, place)
	require.NoError(tb, err)
	tb.Cleanup(func() { _ = f.Rest() })
	require.Empty(tb, inexact)
	return f
}

// moved restores a checkpoint on another node.
func (n node) moved(tb testing.TB, ws contracts.Workspace, c contracts.Checkpoint) *Folder {
	tb.Helper()
	return n.another(tb).open(tb, ws, wire.Place{Generation: 1, Checkpoint: c})
}

var chores atomic.Uint64

func (n node) rewind(tb testing.TB, ws contracts.Workspace, from, to contracts.Checkpoint) wire.ChoreDone {
	tb.Helper()
	done := n.Do(tb.Context(), thread, wire.Chore{ID: chores.Add(1), Workspace: ws, Place: wire.Place{Checkpoint: from}, Rewind: &to}, n.means())
	require.Empty(tb, done.Error)
	return done
}

func (n node) discard(ctx context.Context, d wire.Discard) error {
	return n.Discard(ctx, wire.Seat{Ref: thread}, d, n.means())
}

func take(tb testing.TB, f *Folder) contracts.CheckpointTaken {
	tb.Helper()
	taken, err := f.Checkpoint(tb.Context(), Never)
	require.NoError(tb, err)
	return taken
}

// stored returns the content of every object in the chain of a checkpoint.
func stored(tb testing.TB, open checkpoint.Source, c contracts.Checkpoint) string {
	tb.Helper()
	dir := tb.TempDir()
	repo, err := git.BareAs(dir, git.FormatOf(c.Commit))
	require.NoError(tb, err)
	pack, err := checkpoint.NewPack(dir, git.FormatOf(c.Commit))
	require.NoError(tb, err)
	defer pack.Close()
	_, err = checkpoint.Gather(tb.Context(), pack, open, contracts.Changes{Checkpoint: c})
	require.NoError(tb, err)
	joined, err := pack.Finish()
	require.NoError(tb, err)
	require.NoError(tb, repo.Stream(tb.Context(), io.Discard, joined, "index-pack", "--stdin"))
	objects, err := repo.Output(tb.Context(), "cat-file", "--batch-all-objects", "--batch")
	require.NoError(tb, err)
	return objects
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
		case info.Name() == ".git":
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
