package checkpoint

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/git"
)

// author writes checkpoints as a node does. Its blobs and commits always get the same ids.
type author struct {
	t     *testing.T
	repo  git.Runner
	store Folder
}

func newAuthor(t *testing.T, format string) author {
	t.Helper()
	repo, err := git.BareAs(t.TempDir(), format)
	require.NoError(t, err)
	const date = "1700000000 +0000"
	repo = repo.With("GIT_AUTHOR_NAME=Agent", "GIT_COMMITTER_NAME=Agent", "EMAIL=a@example.com", "GIT_AUTHOR_DATE="+date, "GIT_COMMITTER_DATE="+date)
	return author{t, repo, Folder(t.TempDir())}
}

func (a author) git(input string, args ...string) string {
	a.t.Helper()
	var out strings.Builder
	require.NoError(a.t, a.repo.Pipe(a.t.Context(), &out, input, args...))
	return out.String()
}

func (a author) blob(content string) git.Entry {
	return git.Entry{Mode: git.Regular, ID: strings.TrimSpace(a.git(content, "hash-object", "-w", "--stdin"))}
}

// commit makes one whose only file is "a".
func (a author) commit(parent string, file git.Entry) string {
	args := []string{"commit-tree", strings.TrimSpace(a.git("100644 blob "+file.ID+"\ta\n", "mktree"))}
	if parent != "" {
		args = append(args, "-p", parent)
	}
	return strings.TrimSpace(a.git("work\n", args...))
}

// save stores a state, with the objects that the revisions of its history lead to.
func (a author) save(s State, h Header, history ...string) string {
	a.t.Helper()
	var im git.Import
	require.NoError(a.t, s.Add(&im, h))
	ids, err := im.Run(a.t.Context(), a.repo)
	require.NoError(a.t, err)
	h.Commit = ids[0]
	own := []string{h.Commit}
	if !h.Whole {
		own = append(own, "^"+h.Parent+"^{tree}")
	}
	var objects string
	for _, revisions := range [][]string{own, history} {
		objects += a.git(strings.Join(revisions, "\n")+"\n", "rev-list", "--objects", "--no-object-names", "--stdin")
	}
	for _, id := range slices.DeleteFunc(slices.Clone(s.Export.Needs), func(id string) bool { return !git.IsID(id) }) {
		objects += id + "\n"
	}
	a.put(h.Commit, h.String()+a.git(objects, "pack-objects", "--quiet", "--delta-base-offset", "--stdout"))
	return h.Commit
}

func (a author) put(commit, content string) {
	a.t.Helper()
	require.NoError(a.t, a.store.Put(a.t.Context(), commit, strings.NewReader(content)))
}

func (a author) file(commit string) string { return filepath.Join(string(a.store), commit) }

func (a author) stored(commit string) string {
	a.t.Helper()
	content, err := os.ReadFile(a.file(commit))
	require.NoError(a.t, err)
	return string(content)
}

// version repeats, so that joined packs have objects twice, some of them as deltas.
func version(i int) string { return strings.Repeat("a line\n", 100) + fmt.Sprintln("version", i%3) }

// extend adds checkpoints without a base until there are length. In the one at index i,
// the agent has committed version i of its file. The first that it adds is whole.
func (a author) extend(commits []string, length int) []string {
	var tip string
	for i := len(commits); i < length; i++ {
		h, before, file := Header{Whole: tip == ""}, git.Entry{}, a.blob(version(i))
		if i > 0 {
			h.Parent, before = commits[i-1], a.blob(version(i-1))
		}
		history := []string{a.commit(tip, file)}
		if tip != "" {
			history = append(history, "^"+tip)
		}
		tip = history[0]
		s := State{Delta: Delta{"a": {New: file}}, Step: Delta{"a": {Old: before, New: file}}, Export: Export{Tip: tip}}
		commits = append(commits, a.save(s, h, history...))
	}
	return commits
}

func at(commit string) contracts.Checkpoint { return contracts.Checkpoint{Commit: commit} }

func span(from, to string) contracts.Changes {
	return contracts.Changes{From: from, Checkpoint: at(to)}
}

func (a author) patch(c contracts.Changes) string {
	a.t.Helper()
	var patch strings.Builder
	require.NoError(a.t, Patch(a.t.Context(), &patch, a.store.Open, c))
	return patch.String()
}

// fetch takes the bundle of a checkpoint, as the branch belay/t1, into the author's repository.
func (a author) fetch(from Store, c contracts.Checkpoint) {
	a.t.Helper()
	var bundle bytes.Buffer
	require.NoError(a.t, Bundle(a.t.Context(), &bundle, from.Open, c, "belay/t1"))
	file := filepath.Join(a.t.TempDir(), "bundle")
	require.NoError(a.t, os.WriteFile(file, bundle.Bytes(), 0o600))
	a.git("", "fetch", file, "refs/heads/*:refs/heads/*")
	a.git("", "fsck", "--strict")
}
