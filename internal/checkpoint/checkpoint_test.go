package checkpoint

import (
	"context"
	"io"
	"io/fs"
	"os"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/git"
)

func TestReadingAChain(t *testing.T) {
	for _, format := range []string{git.SHA1, git.SHA256} {
		t.Run(format, func(t *testing.T) {
			a, clone, temp := newAuthor(t, format), newAuthor(t, format), t.TempDir()
			commits := a.extend(nil, 8)
			t.Setenv("TMPDIR", temp)

			clone.fetch(a.store, at(commits[7]))
			assert.Equal(t, version(7), clone.git("", "show", "belay/t1:a"))
			assert.Equal(t, strings.Repeat("Agent work\n", 8), clone.git("", "log", "--format=%an %s", "belay/t1"))
			assert.Contains(t, a.patch(span(commits[2], commits[7])), "-version 2\n+version 1\n")
			assert.Empty(t, a.patch(span(commits[1], commits[7])), "the steps cancel out")
			require.ErrorContains(t, Diff(t.Context(), io.Discard, a.store.Open, span(commits[7], commits[1])), "does not descend")
			require.NoError(t, Diff(t.Context(), nil, nil, span(commits[7], commits[7])))

			left, err := os.ReadDir(temp)
			require.NoError(t, err)
			assert.Empty(t, left)
		})
	}
}

func TestOnlyAWholeCheckpointOutlivesAMissingParent(t *testing.T) {
	a := newAuthor(t, git.SHA1)
	commits := a.extend(a.extend(nil, 3), 5)
	require.NoError(t, os.Remove(a.file(commits[1])))

	require.ErrorIs(t, Check(t.Context(), a.store.Open, at(commits[2])), fs.ErrNotExist)
	require.ErrorIs(t, Copy(t.Context(), a.store.Open, Folder(t.TempDir()), at(commits[2])), fs.ErrNotExist)
	require.ErrorContains(t, Diff(t.Context(), io.Discard, a.store.Open, span("", commits[2])), "reading checkpoint "+commits[1])

	require.NoError(t, Check(t.Context(), a.store.Open, at(commits[4])))
	assert.Contains(t, a.patch(span(commits[2], commits[4])), "-version 2\n+version 1\n")
}

func TestCopyNeverLeavesAGap(t *testing.T) {
	a := newAuthor(t, git.SHA1)
	commits := a.extend(nil, 3)
	to, last := Folder(t.TempDir()), at(commits[2])
	t.Setenv("PATH", "")
	breaking := func(ctx context.Context, commit string) (io.ReadCloser, error) {
		if commit != commits[1] {
			return a.store.Open(ctx, commit)
		}
		return io.NopCloser(io.MultiReader(strings.NewReader(a.stored(commit)), iotest.ErrReader(io.ErrUnexpectedEOF))), nil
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
	require.NoError(t, Copy(t.Context(), a.store.Open, to, last))
	assert.Equal(t, []bool{true, true, true}, held())
	require.NoError(t, Copy(t.Context(), nil, to, last))
	require.NoError(t, Check(t.Context(), to.Open, last))
}

func TestDamageIsRefused(t *testing.T) {
	a := newAuthor(t, git.SHA1)
	commits := a.extend(nil, 2)
	first := a.stored(commits[0])
	header, pack, _ := strings.Cut(first, "PACK")
	pack = "PACK" + pack
	flipped := []byte(first)
	flipped[len(header)+len(pack)/2] ^= 1

	for name, damaged := range map[string]string{
		"empty":                 "",
		"cut in the header":     first[:30],
		"cut after the header":  header,
		"cut in the checksum":   first[:len(first)-1],
		"a byte too many":       first + "x",
		"a flipped bit":         string(flipped),
		"no pack":               header + strings.Repeat("x", 100),
		"a later format":        strings.Replace(first, "checkpoint 2", "checkpoint 3", 1),
		"another checkpoint":    a.stored(commits[1]),
		"a step with no parent": Header{Commit: commits[0]}.String() + pack,
		"a loop":                Header{Commit: commits[0], Parent: commits[1]}.String() + pack,
	} {
		a.put(commits[0], damaged)
		assert.ErrorIs(t, Check(t.Context(), a.store.Open, at(commits[1])), errDamaged, name)
		assert.ErrorIs(t, Diff(t.Context(), io.Discard, a.store.Open, span("", commits[1])), errDamaged, name)
	}
	a.put(commits[0], Header{Commit: commits[0], Parent: commits[0]}.String()+pack)
	assert.ErrorContains(t, Copy(t.Context(), a.store.Open, Folder(t.TempDir()), at(commits[0])), "has no end")
}

func TestBadInput(t *testing.T) {
	a := newAuthor(t, git.SHA1)
	commit := a.extend(nil, 1)[0]
	for _, id := range []string{"--output=x", "../" + commit, "HEAD"} {
		assert.ErrorContains(t, Diff(t.Context(), io.Discard, a.store.Open, span(id, commit)), "not a commit's id")
		assert.ErrorContains(t, Patch(t.Context(), io.Discard, a.store.Open, span("", id)), "not a commit's id")
		assert.ErrorContains(t, Bundle(t.Context(), io.Discard, a.store.Open, contracts.Checkpoint{Base: id, Commit: commit}, "a"), "not a commit's id")
		assert.ErrorContains(t, a.store.Put(t.Context(), id, strings.NewReader("")), "not a commit's id")
	}
	for _, nothing := range []string{"", a.save(State{}, Header{Whole: true})} {
		assert.ErrorIs(t, Bundle(t.Context(), io.Discard, a.store.Open, at(nothing), "a"), errNoWork)
	}
	assert.ErrorContains(t, Bundle(t.Context(), io.Discard, a.store.Open, at(commit), "a\nb"), "cannot name a branch")
}

// An agent's filter can make the worker write any manifest, and readers have more rights.
func TestAManifestCannotSpeakToGit(t *testing.T) {
	a := newAuthor(t, git.SHA1)
	tip := a.commit("", a.blob("a"))
	link := git.Entry{Mode: git.Gitlink, ID: tip}
	for name, s := range map[string]State{
		"an option as a need":   {Export: Export{Needs: []string{"--all"}}},
		"a name as a branch":    {Export: Export{Branches: map[string]string{"refs/heads/a": "HEAD"}}},
		"a ref of another kind": {Export: Export{Branches: map[string]string{"refs/replace/" + tip: tip}}},
		"a line in a ref":       {Export: Export{Branches: map[string]string{"refs/heads/a\n" + tip + " refs/tags/b": tip}}},
		"a line in an id":       {Delta: Delta{"sub": {New: git.Entry{Mode: git.Gitlink, ID: tip + " a\nprogress"}}}},
		"a line in a mode":      {Step: Delta{"sub": {Old: link, New: git.Entry{Mode: "100644\nprogress", ID: a.blob("a").ID}}}},
	} {
		commit := a.save(s, Header{Whole: true})
		assert.ErrorIs(t, Diff(t.Context(), io.Discard, a.store.Open, span("", commit)), errDamaged, name)
		assert.ErrorIs(t, Bundle(t.Context(), io.Discard, a.store.Open, at(commit), "a"), errDamaged, name)
	}
}
