package driver

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

// linkedWorkspace returns a workspace with links in it, and the folder that holds it.
func linkedWorkspace(t *testing.T) (workspace, root string) {
	t.Helper()
	root, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	workspace = root + "/ws"
	require.NoError(t, os.Mkdir(workspace, 0o700))
	require.NoError(t, os.MkdirAll(root+"/outside/deep", 0o700))
	for link, target := range map[string]string{
		"folder": root + "/outside/deep", "dangling": "../outside/new", "chain": "dangling", "loop": "loop",
	} {
		require.NoError(t, os.Symlink(target, filepath.Join(workspace, link)))
	}
	return workspace, root
}

func TestAPathIsFollowedByWhereItLeads(t *testing.T) {
	workspace, root := linkedWorkspace(t)
	for name, targets := range map[string][]string{
		"plain":          nil,
		"new/plain":      nil,
		"loop":           nil,
		"folder":         {root + "/outside/deep"},
		"folder/new/new": {root + "/outside/deep/new/new"},
		"folder/../new":  {root + "/outside/new"},
		"dangling":       {root + "/outside/new"},
		"chain":          {root + "/outside/new"},
	} {
		for _, path := range []string{name, workspace + "/" + name} {
			want := append([]string{path}, targets...)
			assert.Equal(t, want, withTargets(contracts.Action{Paths: []string{path}}, workspace).Paths)
			assert.Equal(t, want, withTargets(contracts.Action{Diffs: []contracts.Diff{{Path: path}}}, workspace).Paths)
		}
	}
}

func TestAnEditIsAnotherOnceItsPathLeadsElsewhere(t *testing.T) {
	workspace, root := linkedWorkspace(t)
	toolCall := edit(workspace+"/note", "x", "")
	before := approvalFor(t, workspace, toolCall)
	require.NoError(t, os.Symlink(root+"/outside/note", workspace+"/note"))
	assert.NotEqual(t, before.Fingerprint, approvalFor(t, workspace, toolCall).Fingerprint)
}
