package workspace

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/git"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
)

var (
	firstSeed = flag.Uint64("from", 1, "the first seed of TestCheckpointsAreTrueToGit")
	seeds     = flag.Uint64("seeds", 12, "how many seeds it tries")
)

func TestCheckpointsAreTrueToGit(t *testing.T) {
	t.Parallel()
	for i := range *seeds {
		t.Run(fmt.Sprint(*firstSeed+i), func(t *testing.T) {
			t.Parallel()
			trueToGit(t, *firstSeed+i)
		})
	}
}

func trueToGit(t *testing.T, seed uint64) {
	t.Helper()
	n := newNode(t)
	m := newMonkey(t, seed, n.home)
	format, submodule := pick(m, git.SHA1, git.SHA1, git.SHA256), ""
	if m.IntN(2) == 0 {
		submodule = m.origin(format, "")
	}
	ws := contracts.Workspace{Repo: m.origin(format, submodule)}
	o := oracle{m, map[string]bool{}}
	f := n.open(t, ws, wire.Place{})
	if m.IntN(3) > 0 {
		m.must(f.Path(), "submodule", "update", "--init")
	}

	var (
		history []contracts.Checkpoint
		seen    []view
	)
	for round := range 3 {
		for range 1 + m.IntN(12) {
			m.act(f.Path(), ws.Repo)
		}
		taken := take(t, f)
		t.Logf("round %d: %+v", round, taken)
		require.Empty(t, taken.Omitted)
		require.Equal(t, contracts.CheckpointTaken{Checkpoint: taken.Checkpoint}, take(t, f), "nothing has changed")
		want := o.view(f.Path())
		history, seen = append(history, taken.Checkpoint), append(seen, want)
		if taken.Commit == "" {
			continue
		}
		o.checkExports(f.Path(), ws.Repo, n.store.Open, taken.Checkpoint)
		o.checkStore(f.Path(), stored(t, n.store.Open, taken.Checkpoint))

		other := n.another(t)
		restored := other.open(t, ws, wire.Place{Checkpoint: taken.Checkpoint})
		require.Equal(t, want, o.view(restored.Path()), "after a restore")
		for _, dir := range repositories(restored.Path()) {
			m.must(dir, "fsck", "--connectivity-only")
		}
		if m.IntN(2) == 0 {
			t.Log("it goes on in the restored folder")
			n, f = other, restored
		}
	}

	// A rewind leaves ignored files alone, and they might be in its way.
	for _, dir := range repositories(f.Path()) {
		remove(t, dir, o.ignored(dir)...)
	}
	present, back := o.view(f.Path()), m.IntN(len(history)-1)
	done := n.rewind(t, ws, history[len(history)-1], history[back])
	require.Empty(t, done.Inexact)
	require.Equal(t, seen[back], o.view(f.Path()), "after a rewind to round %d", back)
	require.Empty(t, n.rewind(t, ws, *done.Rewound, done.Saved.Checkpoint).Inexact)
	require.Equal(t, present, o.view(f.Path()), "after its undo")
}

// oracle asks git itself.
type oracle struct {
	*monkey
	// allowed are the tokens that git has had, or would have taken.
	allowed map[string]bool
}

// view is the bytes of the files that git does not ignore, and what git says of each repository.
type view struct {
	Files files
	Said  []string
}

func (o oracle) ignored(dir string) []string {
	return git.Records(o.must(dir, "ls-files", "-z", "--others", "--ignored", "--exclude-standard"))
}

func (o oracle) view(top string) view {
	v := view{Files: contents(o.t, top)}
	for _, dir := range repositories(top) {
		for _, name := range o.ignored(dir) {
			path, _ := disk.Within(top, filepath.Join(dir, name))
			delete(v.Files, path)
		}
		// Status calls a file modified if its size is not the one in the index's cache. Diff reads it.
		differs := git.Records(o.must(dir, "diff", "-z", "--name-only", "--ignore-submodules=dirty"))
		for _, line := range git.Records(o.must(dir, "status", "--porcelain", "-z", "--branch", "--no-ahead-behind", "--no-renames", "--untracked-files=all", "--ignore-submodules=dirty")) {
			if line[1] == 'M' && !slices.Contains(differs, line[3:]) {
				line = line[:1] + " " + line[2:]
			}
			if line, _, _ = strings.Cut(line, " ["); line[:2] != "  " {
				v.Said = append(v.Said, line)
			}
		}
		for _, question := range [][]string{
			{"rev-parse", "HEAD"}, {"for-each-ref", "refs/heads", "refs/tags"}, {"stash", "list", "--format=%H %gs"}, {"ls-files", "--stage", "-v"},
		} {
			v.Said = append(v.Said, strings.Split(o.must(dir, question...), "\n")...)
		}
		own, _ := gitdir.Read(filepath.Join(dir, ".git"))
		for _, name := range []string{"MERGE_HEAD", "CHERRY_PICK_HEAD", "rebase-merge/git-rebase-todo", "rebase-merge/orig-head"} {
			v.Said = append(v.Said, gitdir.ReadSmall(filepath.Join(own.Own, name)))
		}
	}
	return v
}

// addAll returns a git with a copy of a repository's index, after `git add -A`.
func (o oracle) addAll(dir string) git.Runner {
	own, _ := gitdir.Read(filepath.Join(dir, ".git"))
	scratch := o.t.TempDir()
	write(o.t, scratch, files{"index": gitdir.ReadSmall(own.Own + "/index"), "objects/info/alternates": own.Own + "/objects"})
	repo := o.git(dir).With("GIT_INDEX_FILE="+scratch+"/index", "GIT_OBJECT_DIRECTORY="+scratch+"/objects")
	// With 1, it says that it has left out what lies outside a sparse checkout.
	if err := repo.Run(o.t.Context(), "add", "--all"); git.ExitCode(err) != 1 {
		require.NoError(o.t, err)
	}
	return repo
}

func (o oracle) checkExports(top, origin string, open checkpoint.Source, c contracts.Checkpoint) {
	t := o.t
	want, err := o.addAll(top).Output(t.Context(), "write-tree")
	if err != nil {
		require.ErrorContains(t, err, "unmerged", "git commits no conflict outside a sparse checkout")
		return
	}
	out := t.TempDir()
	clone := filepath.Join(out, "clone")
	run(t, out, "clone", "--no-checkout", origin, clone)

	var patch, bundle bytes.Buffer
	require.NoError(t, checkpoint.Patch(t.Context(), &patch, open, contracts.Changes{Checkpoint: c}))
	run(t, clone, "read-tree", c.Base)
	if patch.Len() > 0 {
		require.NoError(t, git.Runner{Dir: clone}.Stream(t.Context(), io.Discard, &patch, "apply", "--cached", "--exclude=sub/*"))
	}
	require.Equal(t, want, run(t, clone, "write-tree"), "the patch")

	head := o.must(top, "rev-parse", "HEAD")
	if err := checkpoint.Bundle(t.Context(), &bundle, open, c, "belay/t1"); err != nil {
		require.ErrorContains(t, err, "there is no commit and no changed file")
		require.Equal(t, want, run(t, clone, "rev-parse", head+"^{tree}"))
		return
	}
	require.NoError(t, os.WriteFile(filepath.Join(out, "bundle"), bundle.Bytes(), 0o600))
	run(t, clone, "fetch", "--no-recurse-submodules", "../bundle", "refs/heads/*:refs/bundle/*")
	require.Equal(t, want, run(t, clone, "rev-parse", "refs/bundle/belay/t1^{tree}"), "the bundle")
	run(t, clone, "merge-base", "--is-ancestor", head, "refs/bundle/belay/t1")
	run(t, clone, "fsck", "--connectivity-only")
}

// token matches one, with or without the cipher.
var token = regexp.MustCompile(`(?:token|gbxra)(\d{4})`)

// checkStore allows what git has or would add, and the bytes of the files that it lists.
func (o oracle) checkStore(top, objects string) {
	allow := func(text string) {
		for _, match := range token.FindAllStringSubmatch(text, -1) {
			o.allowed[match[1]] = true
		}
	}
	for _, dir := range repositories(top) {
		all, err := o.addAll(dir).Output(o.t.Context(), "cat-file", "--batch-all-objects", "--batch")
		require.NoError(o.t, err)
		allow(all)
		for _, name := range git.Records(o.must(dir, "ls-files", "-z", "--cached", "--others", "--exclude-standard")) {
			allow(gitdir.ReadSmall(filepath.Join(dir, name)))
		}
	}
	for _, match := range token.FindAllStringSubmatch(objects, -1) {
		require.True(o.t, o.allowed[match[1]], "the store has %s", match[0])
	}
}
