package git

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestImportTakesAnyName(t *testing.T) {
	names := []string{"a b", " edge ", `"quoted"`, `back\slash`, `\101`, "two\nlines", "x\nD a b", "cr\r", "tab\t", "-dash", ":1", "é/\xff"}
	repo, err := Bare(t.TempDir())
	require.NoError(t, err)
	var im Import
	first := im.Commit("all\ndone", "")
	for _, name := range names {
		im.Write(name, []byte(name))
	}
	im.Commit("none", first)
	for _, name := range names {
		im.Set(name, Entry{})
	}
	commits, err := im.Run(t.Context(), repo)
	require.NoError(t, err)
	require.Len(t, commits, 2)

	tree, err := repo.Tree(t.Context(), commits[0])
	require.NoError(t, err)
	require.Len(t, tree, len(names))
	var (
		again Import
		ids   []string
	)
	again.Commit("again", commits[1])
	for _, name := range names {
		again.Set(name, tree[name])
		ids = append(ids, tree[name].ID)
	}
	require.NoError(t, repo.Objects(t.Context(), ids, func(i int, object io.Reader) error {
		content, err := io.ReadAll(object)
		assert.Equal(t, names[i], string(content))
		return err
	}))
	last, err := again.Run(t.Context(), repo)
	require.NoError(t, err)
	for commit, want := range map[string]Tree{commits[1]: {}, last[0]: tree} {
		got, err := repo.Tree(t.Context(), commit)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}

	refs, err := repo.Output(t.Context(), "for-each-ref")
	require.NoError(t, err)
	assert.Empty(t, refs)
}
