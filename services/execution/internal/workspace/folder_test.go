package workspace

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
)

func TestChangesSurviveExportAndRestore(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("a line\n", 50)
	ws := contracts.Workspace{Repo: newRepo(t, files{
		"edit": "1\n", "gone": "x", "tool": "x", "old": long, "file": "x", "folder/a": "x",
		"linked/a": "x", "deep/er/edit": "1\n", "deep/same": "x", "repo": "x",
	})}
	n := newNode(t)
	f := n.open(t, ws, wire.Place{})
	dir := f.Path()

	remove(t, dir, "gone", "old", "file", "folder", "repo")
	write(t, dir, files{
		"edit": "2\n", "new": long, "file/a": "y", "folder": "y", "binary": "\x00\xff\x01", "empty": "", "crlf": "a\r\n",
		"-rf": "y", ":(glob)*": "y", "tab\tand\nbreak": "y", `"quo\te`: "y", "é 世界": "y", "repo/a": "y", "repo/inner/b": "y",
	})
	run(t, filepath.Join(dir, "repo"), "init", "--quiet")
	run(t, filepath.Join(dir, "repo/inner"), "init", "--quiet")
	script(t, filepath.Join(dir, "tool"), "")
	require.NoError(t, os.Rename(filepath.Join(dir, "linked"), filepath.Join(dir, "target")))
	require.NoError(t, os.Symlink("target", filepath.Join(dir, "linked")))
	first := take(t, f)
	write(t, dir, files{"edit": "3\n", "deep/er/edit": "2\n3\n", "binary": "\x00\xfe", "repo/inner/c": "z\n"})
	last := take(t, f)
	assert.Equal(t, []int{2, 4, 4, 2}, []int{int(last.Number), last.Files, last.Added, last.Removed}) //nolint:gosec // It is small.
	want := contents(t, dir)

	whole := diff(t, n.store.Open, contracts.Changes{Checkpoint: last.Checkpoint})
	assert.Contains(t, whole, "-1\n+3\n")
	assert.Contains(t, whole, "rename from old\nrename to new\n")
	assert.Contains(t, whole, "Binary files /dev/null and b/binary differ")
	assert.Contains(t, diff(t, n.store.Open, contracts.Changes{From: first.Commit, Checkpoint: last.Checkpoint}), "-2\n+3\n")

	var patch, bundle bytes.Buffer
	require.NoError(t, f.Patch(t.Context(), &patch, contracts.Changes{Checkpoint: last.Checkpoint}))
	require.NoError(t, checkpoint.Bundle(t.Context(), &bundle, n.store.Open, last.Checkpoint, "belay/t1"))
	out := t.TempDir()
	write(t, out, files{"patch": patch.String(), "bundle": bundle.String()})
	for _, use := range [][]string{{"apply", "--index", "../patch"}, {"pull", "--ff-only", "../bundle", "belay/t1"}} {
		clone := filepath.Join(out, use[0])
		run(t, out, "clone", ws.Repo, clone)
		run(t, clone, use...)
		assert.Equal(t, want, contents(t, clone), use[0])
		run(t, clone, "fsck", "--full")
	}

	commit(t, ws.Repo, files{"later": "x"})
	moved := n.another(t).open(t, ws, wire.Place{Generation: 1, Checkpoint: last.Checkpoint})
	assert.Equal(t, want, contents(t, moved.Path()))
	assert.Equal(t, &last.Checkpoint, moved.Prepared())
	assert.Equal(t, last.Base, run(t, moved.Path(), "rev-parse", "HEAD"))
	assert.Equal(t, contracts.CheckpointTaken{Checkpoint: last.Checkpoint}, take(t, moved))
	write(t, moved.Path(), files{"edit": "4\n"})
	assert.Contains(t, diff(t, n.store.Open, contracts.Changes{Checkpoint: take(t, moved).Checkpoint}), "-1\n+4\n")
}

func TestIgnoreRulesAndTheUsersRepository(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	f := n.open(t, contracts.Workspace{Repo: newRepo(t, files{".gitignore": "*.log\n", "kept.log": "1\n"})}, wire.Place{})
	write(t, f.Path(), files{"kept.log": "2\n", "new.log": "x", "private": "x", ".git/info/exclude": "private\n"})
	before := contents(t, filepath.Join(f.Path(), ".git")+"/refs")
	index := gitdir.ReadSmall(filepath.Join(f.Path(), ".git/index"))

	taken := take(t, f)
	assert.Equal(t, 1, taken.Files)
	assert.Contains(t, diff(t, n.store.Open, contracts.Changes{Checkpoint: taken.Checkpoint}), "+++ b/kept.log")
	assert.Equal(t, before, contents(t, filepath.Join(f.Path(), ".git")+"/refs"))
	assert.Equal(t, index, gitdir.ReadSmall(filepath.Join(f.Path(), ".git/index")))
}

func TestEditsOfOneSizeWithinASecond(t *testing.T) {
	t.Parallel()
	f := newNode(t).open(t, contracts.Workspace{Repo: newRepo(t, files{"a": "0"})}, wire.Place{})
	for i := 1; i < 6; i++ {
		write(t, f.Path(), files{"a": fmt.Sprint(i)})
		require.Equal(t, 1, take(t, f).Files)
		require.Zero(t, take(t, f).Files)
	}
}

func TestWhatNoChangeCosts(t *testing.T) {
	n := newNode(t)
	processes := countProcesses(t)
	f := n.open(t, contracts.Workspace{}, wire.Place{})
	assert.Nil(t, f.Prepared())
	assert.Zero(t, take(t, f))
	assert.Zero(t, processes())

	write(t, f.Path(), files{"a": "1"})
	taken := take(t, f)
	assert.Positive(t, processes())
	n.store = brokenStore{n.store}
	f = n.open(t, contracts.Workspace{}, wire.Place{Checkpoint: taken.Checkpoint})
	assert.Equal(t, contracts.CheckpointTaken{Checkpoint: taken.Checkpoint}, take(t, f))
	assert.LessOrEqual(t, processes(), 6)
}

func TestAWorkerThatWasKilledWhileItWaitedIsReplaced(t *testing.T) {
	t.Parallel()
	f := newNode(t).open(t, contracts.Workspace{}, wire.Place{})
	write(t, f.Path(), files{"a": "1"})
	take(t, f)
	waiting := f.worker
	take(t, f)
	require.Same(t, waiting, f.worker)

	require.NoError(t, waiting.stop())
	waiting.stop = func() error { return nil }
	write(t, f.Path(), files{"a": "2"})
	assert.Equal(t, 1, take(t, f).Files)
}

type brokenStore struct{ checkpoint.Store }

func (brokenStore) Put(context.Context, string, io.Reader) error { return errors.New("no broker") }

func TestTheNextCheckpointCoversAFailedOne(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	f := n.open(t, contracts.Workspace{}, wire.Place{})
	write(t, f.Path(), files{"a": "1"})
	_, err := node{n.Keeper, brokenStore{n.store}, n.home}.open(t, contracts.Workspace{}, wire.Place{}).Checkpoint(t.Context(), Never)
	require.ErrorContains(t, err, "no broker")

	write(t, f.Path(), files{"b": "1"})
	taken := take(t, f)
	assert.Equal(t, 2, taken.Files)
	assert.EqualValues(t, 1, taken.Number)
	assert.Equal(t, files{"a": "1", "b": "1"}, contents(t, n.moved(t, contracts.Workspace{}, taken.Checkpoint).Path()))
}

func TestAFileThatIsTooLargeCostsOnlyItself(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	f := n.open(t, contracts.Workspace{}, wire.Place{})
	write(t, f.Path(), files{"grows": "small"})
	take(t, f)
	write(t, f.Path(), files{"a": "1", "huge": strings.Repeat("x", 2<<20), "grows": strings.Repeat("x", 3<<20)})
	taken := take(t, f)
	assert.Equal(t, 1, taken.Files)
	assert.Equal(t, `"grows" has 3.0 MiB, over execution.max_checkpoint (1.0 MiB); "huge" has 2.0 MiB, over execution.max_checkpoint (1.0 MiB)`, taken.Omitted)
	assert.Equal(t, taken.Omitted, take(t, f).Omitted)
	assert.Equal(t, files{"a": "1", "grows": "small"}, contents(t, n.moved(t, contracts.Workspace{}, taken.Checkpoint).Path()))
	require.ErrorIs(t, n.discard(t.Context(), wire.Discard{Before: 1}), ErrKept)

	remove(t, f.Path(), "grows")
	write(t, f.Path(), files{".gitignore": "huge"})
	assert.Empty(t, take(t, f).Omitted)
	require.NoError(t, n.discard(t.Context(), wire.Discard{Before: 1}))
	assert.NoDirExists(t, f.Path())
}

func TestCheckpointsDescendFromTheJournals(t *testing.T) {
	t.Parallel()
	ws := contracts.Workspace{Repo: newRepo(t, files{"a": "0\n"})}
	n := newNode(t)
	f := n.open(t, ws, wire.Place{})
	assert.Equal(t, f.Prepared(), n.open(t, ws, wire.Place{}).Prepared(), "a lost report is made again")
	write(t, f.Path(), files{"a": "1\n"})
	first := take(t, f).Checkpoint
	write(t, f.Path(), files{"a": "2\n"})
	second := take(t, f).Checkpoint

	behind := n.open(t, ws, wire.Place{Checkpoint: first})
	assert.Nil(t, behind.Prepared())
	assert.Equal(t, second, take(t, behind).Checkpoint)

	elsewhere := n.another(t).open(t, ws, wire.Place{Checkpoint: first})
	write(t, elsewhere.Path(), files{"a": "3\n"})
	other := take(t, elsewhere).Checkpoint
	for _, lost := range []string{"nothing", shadows, mirrors} {
		remove(t, n.data, lost)
		next := take(t, n.open(t, ws, wire.Place{Checkpoint: other})).Checkpoint
		assert.Contains(t, diff(t, n.store.Open, contracts.Changes{From: other.Commit, Checkpoint: next}), "-3\n+2\n", lost)
	}
	remove(t, n.data, shadows)
	write(t, f.Path(), files{"a": "4\n"})
	assert.Equal(t, files{"a": "4\n"}, contents(t, n.moved(t, ws, take(t, f).Checkpoint).Path()))
}

func TestSeatsShareAFolderAndThreadsAMirror(t *testing.T) {
	t.Parallel()
	ws := contracts.Workspace{Repo: newRepo(t, files{"a": "0"})}
	n := newNode(t)
	var seats errgroup.Group
	for i := range 6 {
		seats.Go(func() error {
			f, _, err := n.prepare(t.Context(), ws, wire.Place{Owner: []string{"", "c1"}[i%2]})
			if err == nil {
				err = os.Symlink("a", filepath.Join(f.Path(), fmt.Sprint(i)))
			}
			if err == nil {
				_, err = f.Checkpoint(t.Context(), Never)
				err = errors.Join(err, f.Rest())
			}
			return err
		})
	}
	require.NoError(t, seats.Wait())
	taken := take(t, n.open(t, ws, wire.Place{}))
	assert.Zero(t, taken.Files)
	restored := n.open(t, ws, wire.Place{Generation: 1, Checkpoint: taken.Checkpoint})
	assert.Equal(t, files{"a": "0", "0": "link to a", "2": "link to a", "4": "link to a"}, contents(t, restored.Path()))

	_, err := n.locks.Lock(t.Context(), restored.shadow)
	require.NoError(t, err)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = restored.Checkpoint(ended, Never)
	assert.ErrorIs(t, err, context.Canceled)
}

func BenchmarkCheckpoint(b *testing.B) {
	for _, size := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			content := files{}
			for i := range size {
				content[fmt.Sprintf("pkg%d/file%d.go", i%(size/50), i)] = strings.Repeat(fmt.Sprintf("// line of file %d\n", i), 100)
			}
			f := newNode(b).open(b, contracts.Workspace{Repo: newRepo(b, content)}, wire.Place{})
			b.Run("NoFile", func(b *testing.B) {
				for b.Loop() {
					require.Zero(b, take(b, f).Size)
				}
			})
			edits := 0
			b.Run("OneFile", func(b *testing.B) {
				for b.Loop() {
					edits++
					write(b, f.Path(), files{"pkg0/file0.go": fmt.Sprintln(edits)})
					require.Equal(b, 1, take(b, f).Files)
				}
			})
		})
	}
}
