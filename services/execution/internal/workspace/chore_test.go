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
	"golang.org/x/sys/unix"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/wire"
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
		const remedy = " was ignored until a rewind: ignore it again, add it to git, or remove it"
		assert.Equal(t, contracts.CheckpointTaken{Checkpoint: rewound, Omitted: `".env"` + remedy + `; "modules"` + remedy}, take(t, f))

		write(t, f.Path(), files{"modules/new": "work"})
		taken := take(t, f)
		assert.Equal(t, 1, taken.Files)
		assert.NotContains(t, stored(t, f.Store.Open, taken.Checkpoint), "SECRET")
		write(t, f.Path(), files{".gitignore": ".env\nmodules/"})
		assert.Empty(t, take(t, f).Omitted)
	}
}

func TestARewindHasNoSayOverARuleThatIsRemovedLater(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	f := n.open(t, contracts.Workspace{}, wire.Place{})
	write(t, f.Path(), files{".gitignore": "docs/", "docs/guide": "work"})
	first := take(t, f).Checkpoint
	n.rewind(t, contracts.Workspace{}, first, first)
	remove(t, f.Path(), ".gitignore")
	assert.Equal(t, files{"docs/guide": "work"}, contents(t, n.moved(t, contracts.Workspace{}, take(t, f).Checkpoint).Path()))
}

func TestARewindLeavesWhatItsTargetIgnores(t *testing.T) {
	t.Parallel()
	n, ws := newNode(t), contracts.Workspace{Dir: newRepo(t, files{".gitignore": ".env\ndata/\n"})}
	write(t, ws.Dir, files{".env": "mine", "data/db": "mine"})
	want := contents(t, ws.Dir)
	f := n.open(t, ws, wire.Place{})
	first := take(t, f).Checkpoint
	commit(t, ws.Dir, files{".gitignore": "*.o\n", "new": "x"})
	assert.Empty(t, n.rewind(t, ws, take(t, f).Checkpoint, first).Inexact)
	assert.Equal(t, want, contents(t, ws.Dir))
}

func TestARewindLeavesARepositoryThatIsIgnoredByNow(t *testing.T) {
	t.Parallel()
	n, ws := newNode(t), contracts.Workspace{}
	f := n.open(t, ws, wire.Place{})
	n.shell(t, f.Path(), "git init -q in; cd in; echo 1 >x; git add x; git commit -qm one")
	first := take(t, f).Checkpoint
	n.shell(t, f.Path(), "echo in/ >.gitignore; cd in; git switch -qc topic; echo 2 >x; git commit -qam two")
	done := n.rewind(t, ws, take(t, f).Checkpoint, first)
	assert.Equal(t, `the repository "in" is not saved as it is now, and was left so`, done.Inexact)
	n.rewind(t, ws, *done.Rewound, done.Saved.Checkpoint)
	assert.Equal(t, "two\n2", n.shell(t, f.Path(), "cd in; git log -1 --format=%s topic; cat x"))
}

// stuckRewind prepares a rewind that hangs in a filter, once it has replaced the plain
// files. It returns when the chore that start begins has come that far.
func stuckRewind(t *testing.T, n node, start func(wire.Chore)) wire.Chore {
	t.Helper()
	ws := contracts.Workspace{Dir: newRepo(t, files{".gitattributes": "*.enc filter=c\n"})}
	n.shell(t, ws.Dir, `git config filter.c.clean '`+cipher+`'
		git config filter.c.smudge 'if grep -q one a && test -p ~/stuck; then mv ~/stuck ~/once; echo >~/once; sleep 600; fi; `+cipher+`'`)
	f := n.open(t, ws, wire.Place{})
	write(t, ws.Dir, files{"a": "one", "x.enc": "one"})
	first := take(t, f).Checkpoint
	write(t, ws.Dir, files{"a": "two", "x.enc": "two", "mine": "by hand"})
	chore := wire.Chore{ID: 1, Workspace: ws, Place: wire.Place{Checkpoint: take(t, f).Checkpoint}, Rewind: &first}

	require.NoError(t, unix.Mkfifo(filepath.Join(n.home, "stuck"), 0o600))
	signal, err := os.OpenFile(filepath.Join(n.home, "stuck"), os.O_RDWR, 0)
	require.NoError(t, err)
	defer signal.Close()
	go start(chore)
	_, err = signal.Read(make([]byte, 1))
	require.NoError(t, err)
	return chore
}

func TestARewindThatGoesOnLaterSparesWhatWasWrittenMeanwhile(t *testing.T) {
	t.Parallel()
	n, ended := newNode(t), make(chan wire.ChoreDone)
	ctx, cutShort := context.WithCancel(t.Context())
	chore := stuckRewind(t, n, func(c wire.Chore) { ended <- n.Do(ctx, thread, c, n.means()) })
	cutShort()
	<-ended
	write(t, chore.Workspace.Dir, files{"essay": "meanwhile"})

	done := n.Do(t.Context(), thread, chore, n.means())
	assert.Equal(t, `"essay" was changed meanwhile, and was left as it is`, done.Inexact)
	assert.Equal(t, "one one meanwhile", n.shell(t, chore.Workspace.Dir, "echo $(cat a) $(cat x.enc) $(cat essay)"))
	assert.Equal(t, chore.Place.Checkpoint, done.Saved.Checkpoint)
}

func TestARewindThatRunsOutOfTimeIsTakenBack(t *testing.T) {
	t.Parallel()
	n, ended := newNode(t), make(chan wire.ChoreDone)
	ctx, cutShort := context.WithCancelCause(t.Context())
	chore := stuckRewind(t, n, func(c wire.Chore) { ended <- n.Do(ctx, thread, c, n.means()) })
	cutShort(context.DeadlineExceeded)
	assert.Nil(t, (<-ended).Rewound)
	assert.Equal(t, "two two by hand", n.shell(t, chore.Workspace.Dir, "echo $(cat a) $(cat x.enc) $(cat mine)"))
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
		// A tracked file is named if it vanishes under git at each attempt.
		assert.NotContains(t, taken.Omitted, "tmp/")
		require.Contains(t, diff(t, n.store.Open, contracts.Changes{Checkpoint: taken.Checkpoint}), fmt.Sprintln("+edit", i))
	}
}
