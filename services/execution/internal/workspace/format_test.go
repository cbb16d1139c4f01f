package workspace

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/fixture"
	"github.com/belay-run/belay/internal/wire"
)

// A node that looked elsewhere after an upgrade would lose its threads' ignored files.
func TestTheFoldersOfAnEarlierReleaseAreFound(t *testing.T) {
	k, ref := NewKeeper(t.TempDir(), "n", config.Execution{}, nil), contracts.Ref{Project: "p", Thread: "t"}
	paths := map[string]string{"kept checkpoints": string(k.kept(ref))}
	for name, place := range map[string]wire.Place{"a root": {}, "a task": {Owner: "c1"}, "a root that has moved": {Generation: 2}} {
		f, err := k.locate(ref, contracts.Workspace{}, place, Means{})
		require.NoError(t, err)
		paths[name], paths["the shadow of "+name] = f.path, f.shadow
		paths["the state of "+name] = f.stateFile
	}
	for name, path := range paths {
		var err error
		paths[name], err = filepath.Rel(k.data, path)
		require.NoError(t, err)
	}
	fixture.Facts(t, "testdata/names.txt", paths)
	fixture.Bodies(t, "testdata/bodies.txt", fixture.Kinds{"state": new(stateFormat1), "state of format 2": new(state)}, contracts.JSON)
}
