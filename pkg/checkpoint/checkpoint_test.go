package checkpoint

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/git"
)

// version repeats, so that joined packs have objects twice, some of them as deltas.
func version(i int) string { return strings.Repeat("a line\n", 100) + fmt.Sprintln("version", i%3) }

// chain stores checkpoints without a base, in which one file goes through its versions.
func chain(t *testing.T, length int) (store Folder, commits []string) {
	t.Helper()
	store = Folder(t.TempDir())
	repo := git.Runner{Dir: t.TempDir()}.With("GIT_AUTHOR_NAME=A", "GIT_COMMITTER_NAME=A", "EMAIL=a@example.com")
	require.NoError(t, repo.Run(t.Context(), "init"))
	parent := ""
	for i := range length {
		require.NoError(t, os.WriteFile(filepath.Join(repo.Dir, "a"), []byte(version(i)), 0o600))
		require.NoError(t, repo.Run(t.Context(), "add", "a"))
		require.NoError(t, repo.Run(t.Context(), "commit", "--message=work"))
		commit, err := repo.Output(t.Context(), "rev-parse", "HEAD")
		require.NoError(t, err)
		var bundle bytes.Buffer
		_, err = Write(t.Context(), &bundle, repo, parent, commit)
		require.NoError(t, err)
		require.NoError(t, store.Put(t.Context(), commit, &bundle))
		parent, commits = commit, append(commits, commit)
	}
	return store, commits
}

func span(from, to string) contracts.Changes {
	return contracts.Changes{From: from, Checkpoint: contracts.Checkpoint{Commit: to}}
}

func TestReadingAChain(t *testing.T) {
	store, commits := chain(t, 8)
	out, temp := t.TempDir(), t.TempDir()
	t.Setenv("TMPDIR", temp)

	var bundle, diff bytes.Buffer
	require.NoError(t, Bundle(t.Context(), &bundle, store.Open, contracts.Checkpoint{Commit: commits[7]}, "belay/t1"))
	require.NoError(t, os.WriteFile(filepath.Join(out, "bundle"), bundle.Bytes(), 0o600))
	require.NoError(t, git.Runner{Dir: out}.Run(t.Context(), "clone", "bundle", "clone"))
	require.NoError(t, git.Runner{Dir: filepath.Join(out, "clone")}.Run(t.Context(), "fsck", "--strict"))
	content, err := os.ReadFile(filepath.Join(out, "clone", "a"))
	require.NoError(t, err)
	assert.Equal(t, version(7), string(content))

	require.NoError(t, os.Remove(filepath.Join(string(store), commits[2])))
	require.NoError(t, Diff(t.Context(), &diff, store.Open, span(commits[2], commits[7])), "a span needs only its own bundles")
	assert.Contains(t, diff.String(), "-version 2\n+version 1\n")
	require.ErrorContains(t, Diff(t.Context(), &diff, store.Open, span("", commits[7])), "reading checkpoint "+commits[2])
	require.ErrorContains(t, Diff(t.Context(), &diff, store.Open, span(commits[7], commits[1])), "does not descend")
	require.NoError(t, Diff(t.Context(), nil, nil, span(commits[7], commits[7])))

	left, err := os.ReadDir(temp)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestCopyNeverLeavesAGap(t *testing.T) {
	from, commits := chain(t, 3)
	to, last := Folder(t.TempDir()), contracts.Checkpoint{Commit: commits[2]}
	t.Setenv("PATH", "")
	breaking := func(ctx context.Context, commit string) (io.ReadCloser, error) {
		bundle, err := from.Open(ctx, commit)
		if commit != commits[1] {
			return bundle, err
		}
		return struct {
			io.Reader
			io.Closer
		}{io.MultiReader(bundle, iotest.ErrReader(io.ErrUnexpectedEOF)), bundle}, err
	}
	held := func() (has []bool) {
		for _, commit := range commits {
			ok, err := to.Has(t.Context(), commit)
			require.NoError(t, err)
			has = append(has, ok)
		}
		return has
	}
	require.ErrorIs(t, Copy(t.Context(), breaking, to, last), io.ErrUnexpectedEOF)
	assert.Equal(t, []bool{true, false, false}, held())
	require.NoError(t, Copy(t.Context(), from.Open, to, last))
	assert.Equal(t, []bool{true, true, true}, held())
	require.NoError(t, Copy(t.Context(), nil, to, last))
}

func TestBadInput(t *testing.T) {
	store, commits := chain(t, 1)
	for _, id := range []string{"--output=x", "../" + commits[0], "HEAD"} {
		assert.ErrorContains(t, Diff(t.Context(), io.Discard, store.Open, span(id, commits[0])), "not a commit's id")
		assert.ErrorContains(t, Patch(t.Context(), io.Discard, store.Open, span("", id)), "not a commit's id")
		assert.ErrorContains(t, store.Put(t.Context(), id, strings.NewReader("")), "not a commit's id")
	}
	assert.ErrorContains(t, Bundle(t.Context(), io.Discard, store.Open, contracts.Checkpoint{}, "a"), "no file has changed")
	assert.ErrorContains(t, Bundle(t.Context(), io.Discard, store.Open, contracts.Checkpoint{Commit: commits[0]}, "a\nb"), "cannot name a branch")

	whole, err := os.ReadFile(filepath.Join(string(store), commits[0]))
	require.NoError(t, err)
	for _, length := range []int{0, 30, 90, len(whole) - 1} {
		require.NoError(t, store.Put(t.Context(), commits[0], bytes.NewReader(whole[:length])))
		assert.Error(t, Diff(t.Context(), io.Discard, store.Open, span("", commits[0])), "cut at %d", length)
	}

	ownParent := bytes.Replace(whole, []byte(signature), []byte(signature+"-"+commits[0]+" \n"), 1)
	require.NoError(t, store.Put(t.Context(), commits[0], bytes.NewReader(ownParent)))
	assert.ErrorContains(t, Diff(t.Context(), io.Discard, store.Open, span("", commits[0])), "has no end")
	assert.ErrorContains(t, Copy(t.Context(), store.Open, Folder(t.TempDir()), contracts.Checkpoint{Commit: commits[0]}), "has no end")
}
