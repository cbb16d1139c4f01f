package workspace

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/checkpoint"
	"github.com/belay-run/belay/pkg/wire"
)

func (n node) damage(tb testing.TB, c contracts.Checkpoint) {
	tb.Helper()
	require.NoError(tb, n.store.Put(tb.Context(), c.Commit, strings.NewReader("damaged")))
}

func TestARewindDestroysNothing(t *testing.T) {
	t.Parallel()
	n, ws := newNode(t), contracts.Workspace{Dir: newRepo(t, files{"a": "0"})}
	n.config.MaxCheckpoint = 100
	f := n.open(t, ws, wire.Place{})
	write(t, ws.Dir, files{"a": "1", "later ignored": "1", "grows": "1", "folder": "1"})
	first := take(t, f).Checkpoint
	remove(t, ws.Dir, "folder")
	mine := files{
		"a": "by hand", "new": "by hand", ".gitignore": "later ignored\n*.o\n",
		"later ignored": "by hand", "grows": strings.Repeat("x", 200), "folder/x.o": "built",
	}
	write(t, ws.Dir, mine)
	n.shell(t, ws.Dir, "git add a; git commit -qm mine; git add new")
	repository := n.shell(t, ws.Dir, "find .git -type f | sort | xargs cksum")

	done := n.rewind(t, ws, first, first)
	assert.Equal(t, `"folder" is a folder with files that are not saved, and was left as it is; `+
		`"grows" has changes that are not saved, and was left as it is; "later ignored" is ignored or new, and was left as it is`, done.Inexact)
	assert.Equal(t, files{"a": "1", "later ignored": "by hand", "grows": mine["grows"], "folder/x.o": "built"}, contents(t, ws.Dir))

	n.rewind(t, ws, *done.Rewound, done.Saved.Checkpoint)
	assert.Equal(t, mine, contents(t, ws.Dir))
	assert.Equal(t, repository, n.shell(t, ws.Dir, "find .git -type f | sort | xargs cksum"))
}

func TestARewindGetsNothingStoredThatWasIgnored(t *testing.T) {
	t.Parallel()
	for _, ws := range []contracts.Workspace{{}, {Repo: newRepo(t, files{"a": "0"})}, {Dir: newRepo(t, files{"a": "0"})}} {
		n := newNode(t)
		f := n.open(t, ws, wire.Place{})
		write(t, f.Path(), files{"a": "1", ".env": "placeholder"})
		first := take(t, f).Checkpoint
		n.shell(t, f.Path(), "printf '.env\\nmodules/' >.gitignore; git init -q modules/lib; echo SECRET | tee .env modules/a modules/lib/a")
		rewound := *n.rewind(t, ws, take(t, f).Checkpoint, first).Rewound
		assert.Equal(t, contracts.CheckpointTaken{Checkpoint: rewound}, take(t, f))

		write(t, f.Path(), files{"modules/new": "work"})
		taken := take(t, f)
		assert.Equal(t, 1, taken.Files)
		assert.NotContains(t, stored(t, f.Store.Open, taken.Checkpoint), "SECRET")
	}
}

func TestARewindThatIsGivenTwiceStillLeadsBack(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	f := n.open(t, contracts.Workspace{}, wire.Place{})
	write(t, f.Path(), files{"a": "1"})
	first := take(t, f).Checkpoint
	write(t, f.Path(), files{"a": "2"})
	chore := wire.Chore{ID: 7, Place: wire.Place{Checkpoint: first}, Rewind: &first}
	done := n.Do(t.Context(), thread, chore, n.means())
	require.Empty(t, done.Error)
	assert.Equal(t, done, n.Do(t.Context(), thread, chore, n.means()))
	assert.Equal(t, files{"a": "2"}, contents(t, n.moved(t, contracts.Workspace{}, done.Saved.Checkpoint).Path()))

	n.rewind(t, contracts.Workspace{}, *done.Rewound, contracts.Checkpoint{})
	assert.Empty(t, contents(t, f.Path()))
}

func TestARewindToADamagedCheckpointChangesNothing(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	f := n.open(t, contracts.Workspace{}, wire.Place{})
	write(t, f.Path(), files{"a": "1"})
	first := take(t, f).Checkpoint
	write(t, f.Path(), files{"a": "2"})
	n.damage(t, first)
	done := n.Do(t.Context(), thread, wire.Chore{ID: 1, Place: wire.Place{Checkpoint: first}, Rewind: &first}, n.means())
	assert.Contains(t, done.Error, "damaged")
	assert.Nil(t, done.Rewound)
	assert.Equal(t, files{"a": "2"}, contents(t, f.Path()))
	assert.Equal(t, files{"a": "2"}, contents(t, n.moved(t, contracts.Workspace{}, done.Saved.Checkpoint).Path()))
}

func TestAFolderStaysUnlessItCanBeReadBack(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	f := n.open(t, contracts.Workspace{}, wire.Place{})
	write(t, f.Path(), files{"a": "1"})
	take(t, f)
	write(t, f.Path(), files{"late": "1"})
	require.ErrorContains(t, n.discard(t.Context(), wire.Discard{Before: 1}), "has changed since its last checkpoint")
	last := take(t, f).Checkpoint
	n.damage(t, last)
	require.ErrorContains(t, n.discard(t.Context(), wire.Discard{Before: 1}), "damaged")

	done := n.Do(t.Context(), thread, wire.Chore{ID: 1, Place: wire.Place{Checkpoint: last}}, n.means())
	require.NoError(t, n.discard(t.Context(), wire.Discard{Before: 1}))
	assert.NoDirExists(t, f.Path())
	assert.Equal(t, files{"a": "1", "late": "1"}, contents(t, n.moved(t, contracts.Workspace{}, done.Saved.Checkpoint).Path()))
}

func TestALongChainIsReadBackLessOften(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	f := n.open(t, contracts.Workspace{}, wire.Place{})
	var last contracts.Checkpoint
	for i := range shareOfLinks {
		write(t, f.Path(), files{"a": fmt.Sprint(i)})
		last = take(t, f).Checkpoint
	}
	reads := 0
	open := func(ctx context.Context, commit string) (io.ReadCloser, error) {
		reads++
		return n.store.Open(ctx, commit)
	}
	var v verifier
	require.False(t, v.findsDamage(t.Context(), WhenDue, open, last))
	n.damage(t, last)
	assert.False(t, v.findsDamage(t.Context(), WhenDue, open, last))
	assert.Equal(t, shareOfLinks, reads)
	assert.True(t, v.findsDamage(t.Context(), WhenDue, open, last))

	mended, err := f.Checkpoint(t.Context(), WhenDue)
	require.NoError(t, err)
	assert.NoError(t, checkpoint.Check(t.Context(), n.store.Open, mended.Checkpoint))
}

var churns = flag.Int("churns", 25, "how many checkpoints TestFilesThatComeAndGoFailNoCheckpoint takes")

func TestFilesThatComeAndGoFailNoCheckpoint(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	f := n.open(t, contracts.Workspace{Repo: newRepo(t, files{"a": "", "tracked/0": "", "tracked/1": ""})}, wire.Place{})
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for i := 0; ctx.Err() == nil; i++ {
			dir := filepath.Join(f.Path(), []string{"tmp", "tracked"}[i%2])
			_ = os.MkdirAll(dir, 0o700)
			for j := range 4 {
				_ = os.WriteFile(filepath.Join(dir, fmt.Sprint(j)), []byte(strings.Repeat("x\n", i%5000)), 0o600)
			}
			_ = os.RemoveAll(dir)
		}
	}()
	defer func() { stop(); <-stopped }()
	for i := range *churns {
		write(t, f.Path(), files{"a": fmt.Sprintln("edit", i)})
		taken := take(t, f)
		assert.Empty(t, taken.Omitted)
		require.Contains(t, diff(t, n.store.Open, contracts.Changes{Checkpoint: taken.Checkpoint}), fmt.Sprintln("+edit", i))
	}
}
