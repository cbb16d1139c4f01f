package checkpoint

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/fixture"
	"github.com/belay-run/belay/internal/git"
)

// putFixture stores the checkpoints of a fixture file, and returns their commits.
func (a author) putFixture(file string) (commits []string) {
	for _, e := range fixture.Read(a.t, file) {
		a.put(e.Name, e.Bytes)
		commits = append(commits, e.Name)
	}
	return commits
}

// copied returns an author with only what Copy gives of a checkpoint.
func (a author) copied(c contracts.Checkpoint) author {
	a.t.Helper()
	to := newAuthor(a.t, git.SHA1)
	require.NoError(a.t, Copy(a.t.Context(), a.store.Open, to.store, c))
	require.NoError(a.t, Check(a.t.Context(), to.store.Open, c))
	return to
}

// Nothing can write this fixture again. It has versions 0 to 2, with no base.
const format1 = "testdata/chain.txt"

func TestEarlierCheckpointsOfFormat1AreRead(t *testing.T) {
	original := newAuthor(t, git.SHA1)
	commits := original.putFixture(format1)
	require.Len(t, commits, 3)
	a, step := original.copied(at(commits[2])), span(commits[1], commits[2])

	assert.Contains(t, a.patch(span("", commits[2])), "+a line\n+version 2\n")
	files, err := Stat(t.Context(), a.store.Open, step)
	require.NoError(t, err)
	assert.Equal(t, []contracts.FileChange{{Path: "a", Added: 1, Removed: 1}}, files)
	a.fetch(a.store, at(commits[2]))
	assert.Equal(t, version(2), a.git("", "show", "belay/t1:a"))

	require.NoError(t, os.Remove(a.file(commits[1])))
	var diff strings.Builder
	require.NoError(t, Diff(t.Context(), &diff, a.store.Open, step), "a span needs only its own bundles")
	assert.Contains(t, diff.String(), "-version 1\n+version 2\n")
	require.ErrorContains(t, Check(t.Context(), a.store.Open, at(commits[2])), "reading checkpoint "+commits[1])
}

func TestAChainGoesOnFromFormat1(t *testing.T) {
	a := newAuthor(t, git.SHA1)
	commits := a.extend(a.putFixture(format1), 5)
	assert.Contains(t, a.patch(span(commits[0], commits[4])), "-version 0\n+version 1\n")
	assert.Contains(t, a.patch(span(commits[2], commits[4])), "-version 2\n+version 1\n")
	assert.Empty(t, a.patch(span(commits[1], commits[4])))

	fork := a.copied(at(commits[4]))
	assert.NoFileExists(t, fork.file(commits[2]))
	assert.Contains(t, fork.patch(span("", commits[4])), "+a line\n+version 1\n")
}

// states returns what the fixture of format 2 holds: a commit on a base, and then a step
// that sets every field. For a new field, add a fixture, and leave these as they are.
func (a author) states() (base string, whole, step State) {
	v0, v1, v2 := a.blob(version(0)), a.blob(version(1)), a.blob(version(2))
	base = a.commit("", v0)
	head, side := a.commit(base, v1), a.commit(base, v2)
	whole = State{
		Delta: Delta{"a": {v0, v1}}, Step: Delta{"a": {v0, v1}}, Exact: git.Tree{}, Marks: map[string]Mark{},
		Repos:  []Repo{{Began: base, Base: base, Head: head}},
		Export: Export{Tip: head, Needs: []string{base}},
	}
	link := Change{git.Entry{Mode: git.Gitlink, ID: base}, git.Entry{Mode: git.Gitlink, ID: side}}
	step = State{
		Delta: Delta{"a": {v0, v2}, "sub": link, "sub/a": {v0, v2}},
		Step:  Delta{"a": {v1, v2}, "sub": link, "sub/a": {v0, v2}},
		Exact: git.Tree{"a": a.blob("raw\r\n")},
		Marks: map[string]Mark{"f": Filtered, "ab": Absent, "o": Omitted, "s": SkipWorktree, "as": AssumeUnchanged, "i\xff": IntentToAdd},
		Repos: []Repo{{
			Began: base, Branch: "main", Upstream: base, Base: base, Head: head, On: "refs/heads/main",
			Refs:    map[string]string{"refs/heads/main": head, "refs/heads/side": side},
			Fetched: map[string]string{"refs/remotes/origin/main": base},
			Stashes: []Stash{{ID: side, Message: "On main: later"}},
			Pending: []string{side},
			Staged:  []Staged{{Path: "a", Entry: a.blob("theirs\n"), Stage: 3}},
			Config:  []Setting{{Scope: "local", Key: "core.autocrlf", Value: "true"}},
			Files:   map[string]string{"MERGE_HEAD": side + "\n"},
			LFS:     map[string]string{strings.Repeat("f", 64): a.blob("large\n").ID},
		}, {Path: "sub", Began: base, Base: base, Head: side}},
		Export: Export{Tip: a.commit(head, v2), Branches: map[string]string{"refs/heads/side": side}, Needs: []string{base}},
	}
	return base, whole, step
}

func TestEarlierCheckpointsOfFormat2AreRead(t *testing.T) {
	const file = "testdata/chain-2.txt"
	original := newAuthor(t, git.SHA1)
	base, whole, step := original.states()
	commits := original.putFixture(file)
	if len(commits) == 0 {
		first := original.save(whole, Header{Whole: true}, whole.Export.Tip, "^"+base)
		second := original.save(step, Header{Parent: first}, step.Export.Tip, step.Repos[1].Head, "^"+whole.Export.Tip)
		commits = []string{first, second}
		fixture.Add(t, file, "a chain", fixture.Entry{Name: first, Bytes: original.stored(first)}, fixture.Entry{Name: second, Bytes: original.stored(second)})
	}
	last := contracts.Checkpoint{Base: base, Commit: commits[1]}
	a := original.copied(last)

	require.NoError(t, unpacked(t.Context(), a.store.Open, contracts.Changes{Checkpoint: last}, func(repo git.Runner, _ []Header) error {
		for i, want := range []State{whole, step} {
			got, err := Load(t.Context(), repo, contracts.Checkpoint{Base: base, Commit: commits[i]})
			require.NoError(t, err)
			assert.Equal(t, want, got)
		}
		return nil
	}))
	assert.Contains(t, a.patch(contracts.Changes{From: commits[0], Checkpoint: last}), "-version 1\n+version 2\n")
	files, err := Stat(t.Context(), a.store.Open, contracts.Changes{Checkpoint: last})
	require.NoError(t, err)
	assert.Equal(t, []contracts.FileChange{{Path: "a", Added: 1, Removed: 1}, {Path: "sub", Added: 1, Removed: 1}, {Path: "sub/a", Added: 1, Removed: 1}}, files)

	gaps, err := GapsOf(t.Context(), a.store.Open, last)
	require.NoError(t, err)
	assert.Equal(t, Gaps{LFS: 1, Submodules: []string{"sub"}, Conflicts: true}, gaps)

	require.Equal(t, base, a.commit("", a.blob(version(0))), "the clone has only the base")
	a.fetch(a.store, last)
	assert.Equal(t, step.Export.Tip+"\n"+step.Repos[1].Head+"\n", a.git("", "rev-parse", "belay/t1", "side"))
}
