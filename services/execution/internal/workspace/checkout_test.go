package workspace

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/config"
	"github.com/belay-run/belay/pkg/wire"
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

func TestASubmoduleStaysALink(t *testing.T) {
	t.Parallel()
	repo := newRepo(t, nil)
	require.NoError(t, os.Rename(newRepo(t, files{"a": "1"}), filepath.Join(repo, "sub")))
	commit(t, repo, files{"a": "1"})
	n := newNode(t)
	f := n.open(t, contracts.Workspace{Repo: repo}, wire.Place{})
	assert.Zero(t, take(t, f).Files)
	run(t, f.Path(), "clone", filepath.Join(repo, "sub"), "sub")
	next := commit(t, filepath.Join(f.Path(), "sub"), files{"a": "2"})
	assert.Contains(t, diff(t, n.store.Open, contracts.Changes{Checkpoint: take(t, f).Checkpoint}), "+Subproject commit "+next)
}

func TestSetupIsDueOnceInEachCheckout(t *testing.T) {
	t.Parallel()
	n, ws := newNode(t), contracts.Workspace{Repo: newRepo(t, files{"a": "1"}), Ref: "next"}
	n.config.Repositories = []config.Repository{{URL: ws.Repo, Setup: "make", PassEnv: []string{"TOKEN"}}}
	n.Keeper = NewKeeper(n.data, "n1", n.config, nil)
	_, err := n.Open(t.Context(), thread, ws, wire.Place{}, n.store)
	require.ErrorContains(t, err, `has no branch, tag or commit "next"`)
	left, _ := os.ReadDir(n.path(workspaces, thread, ""))
	assert.Empty(t, left)
	run(t, ws.Repo, "branch", "next")

	f := n.open(t, ws, wire.Place{})
	command, passEnv := f.Setup()
	assert.Equal(t, "make", command)
	assert.Equal(t, []string{"TOKEN"}, passEnv)
	require.NoError(t, f.SetupDone())
	command, _ = n.open(t, ws, wire.Place{}).Setup()
	assert.Empty(t, command)
	remove(t, f.Path(), "")
	command, _ = n.open(t, ws, wire.Place{}).Setup()
	assert.Equal(t, "make", command)
}
