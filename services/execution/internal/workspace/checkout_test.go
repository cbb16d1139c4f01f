package workspace

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/wire"
)

func TestAnEmptyRepository(t *testing.T) {
	t.Parallel()
	n, ws := newNode(t), contracts.Workspace{Repo: newRepo(t, nil)}
	f := n.open(t, ws, wire.Place{})
	assert.Equal(t, &contracts.Checkpoint{}, f.Prepared())
	write(t, f.Path(), files{"a": "1"})
	taken := take(t, f)
	commit(t, ws.Repo, files{"later": "x"})
	moved := n.open(t, ws, wire.Place{Generation: 1, Checkpoint: taken.Checkpoint})
	assert.Equal(t, files{"a": "1"}, contents(t, moved.Path()))
	assert.Equal(t, "?? a", run(t, moved.Path(), "status", "--short"))
}

func TestSetupIsDueOnceInEachCheckout(t *testing.T) {
	t.Parallel()
	n, ws := newNode(t), contracts.Workspace{Repo: newRepo(t, files{"a": "1"}), Ref: "next"}
	n.config.Repositories = []config.Repository{{URL: ws.Repo, Setup: "make", PassEnv: []string{"TOKEN"}}}
	n.Keeper = NewKeeper(n.data, "n1", n.config, nil)
	_, err := n.Open(t.Context(), thread, ws, wire.Place{}, n.means())
	require.ErrorContains(t, err, `has no branch, tag or commit "next"`)
	left, _ := os.ReadDir(n.path(workspaces, thread, ""))
	assert.Empty(t, left)
	run(t, ws.Repo, "branch", "next")

	var ran []string
	setUp := func(outcome error) *Folder {
		f, err := n.Open(t.Context(), thread, ws, wire.Place{}, n.means())
		require.NoError(t, err)
		_, err = f.SetUp(t.Context(), func(command string, passEnv []string) error {
			ran = append(ran, command+" with "+passEnv[0])
			return outcome
		})
		require.Equal(t, outcome, err)
		return f
	}
	setUp(assert.AnError)
	setUp(nil)
	f := setUp(nil)
	assert.Equal(t, []string{"make with TOKEN", "make with TOKEN"}, ran)
	remove(t, f.Path(), "")
	setUp(nil)
	assert.Len(t, ran, 3)
}

func TestWritingToACheckoutsObjectsLeavesTheMirrorWhole(t *testing.T) {
	t.Parallel()
	n, ws := newNode(t), contracts.Workspace{Repo: newRepo(t, files{"a": "1"})}
	f := n.open(t, ws, wire.Place{})
	id := run(t, ws.Repo, "rev-parse", "HEAD:a")
	object := filepath.Join("objects", id[:2], id[2:])
	own := []string{filepath.Join(f.Path(), ".git", object), filepath.Join(f.shadow, object)}
	damage := func() {
		for _, file := range own {
			require.NoError(t, errors.Join(os.Chmod(file, 0o600), os.WriteFile(file, []byte("damaged"), 0o600)))
		}
		assert.Equal(t, "1", run(t, f.origin.Dir(), "cat-file", "blob", id))
	}
	damage()

	// An earlier release made hard links.
	for _, file := range own {
		require.NoError(t, errors.Join(os.Remove(file), os.Link(filepath.Join(f.origin.Dir(), object), file)))
	}
	n.open(t, ws, wire.Place{Checkpoint: *f.Prepared()})
	assert.Equal(t, "1", run(t, f.Path(), "cat-file", "blob", id))
	damage()
}
