package checkpoint

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/git"
)

// Diff writes a patch for people to read. It only names binary files.
func Diff(ctx context.Context, w io.Writer, open Source, c contracts.Changes) error {
	return withDelta(ctx, open, c, func(repo git.Runner, d Delta) error { return d.compare(ctx, w, repo, "--patch") })
}

// Patch writes a patch for git apply.
func Patch(ctx context.Context, w io.Writer, open Source, c contracts.Changes) error {
	return withDelta(ctx, open, c, func(repo git.Runner, d Delta) error {
		return d.compare(ctx, w, repo, "--patch", "--binary", "--full-index")
	})
}

// Stat lists the files that Diff shows.
func Stat(ctx context.Context, open Source, c contracts.Changes) ([]contracts.FileChange, error) {
	files := []contracts.FileChange{}
	err := withDelta(ctx, open, c, func(repo git.Runner, d Delta) (err error) {
		files, err = d.Measure(ctx, repo)
		return err
	})
	return files, err
}

// withDelta lends use the delta of some changes, and a repository that has its files.
func withDelta(ctx context.Context, open Source, c contracts.Changes, use func(git.Runner, Delta) error) error {
	if c.Empty() {
		return nil
	}
	return unpacked(ctx, open, c, func(repo git.Runner, span []Header) error {
		delta, err := deltaOf(ctx, repo, c, span)
		if err != nil {
			return err
		}
		return use(repo, delta)
	})
}

func deltaOf(ctx context.Context, repo git.Runner, c contracts.Changes, span []Header) (Delta, error) {
	if c.From == "" {
		s, err := Load(ctx, repo, c.Checkpoint)
		return s.Delta, err
	}
	var delta Delta
	for _, h := range span {
		// No checkpoint of format 1 follows a later one, so the rest of the span has it too.
		if h.format1 {
			earlier, err := compareCommits(ctx, repo, c.From, h.Commit)
			return earlier.then(delta), err
		}
		s, err := load(ctx, repo, h.Commit)
		if err != nil {
			return nil, err
		}
		delta = s.Step.then(delta)
	}
	return delta, nil
}

var (
	branchForm = regexp.MustCompile(`^\w[\w-]*(/[\w-]+)*$`)
	errNoWork  = contracts.Refuse(contracts.CodeNotFound,
		"there is no commit and no changed file to put in a bundle: export it after a run that makes one")
)

// Bundle writes a git bundle. Branch has the commits of HEAD, and one more for what is
// uncommitted. Other branches with commits of the agent's keep their names. A clone of
// the workspace's repository can fetch it. If there is none, it can be cloned.
func Bundle(ctx context.Context, w io.Writer, open Source, c contracts.Checkpoint, branch string) error {
	if c.Commit == "" {
		return errNoWork
	}
	if !branchForm.MatchString(branch) {
		return fmt.Errorf("%q cannot name a branch: use letters, digits, _, - and /", branch)
	}
	return unpacked(ctx, open, contracts.Changes{Checkpoint: c}, func(repo git.Runner, _ []Header) error {
		s, err := Load(ctx, repo, c)
		if err != nil {
			return err
		}
		if s.Export.Empty() {
			return errNoWork
		}
		return s.Export.write(ctx, w, repo, "refs/heads/"+branch)
	})
}

func (e Export) write(ctx context.Context, w io.Writer, repo git.Runner, branch string) error {
	refs := map[string]string{}
	maps.Copy(refs, e.Branches)
	if e.Tip != "" {
		refs[branch], refs["HEAD"] = e.Tip, e.Tip
	}
	revisions := slices.Collect(maps.Values(refs))
	header := "# v2 git bundle\n"
	if git.FormatOf(revisions[0]) == git.SHA256 {
		header = "# v3 git bundle\n@object-format=sha256\n"
	}
	for _, id := range e.Needs {
		header += "-" + id + " \n"
		revisions = append(revisions, "^"+id)
	}
	for _, ref := range slices.Sorted(maps.Keys(refs)) {
		header += refs[ref] + " " + ref + "\n"
	}
	// What the store lacks of these commits, the origin has.
	objects, err := repo.Lines(ctx, revisions,
		"rev-list", "--objects", "--missing=allow-any", "--no-object-names", "--stdin")
	if err != nil {
		return err
	}
	if _, err := io.WriteString(w, header+"\n"); err != nil {
		return err
	}
	return repo.Pipe(ctx, w, strings.Join(objects, "\n")+"\n",
		"pack-objects", "--quiet", "--delta-base-offset", "--stdout")
}

// unpacked lends use a temporary repository with the chain of some changes, and the headers of their span.
func unpacked(ctx context.Context, open Source, c contracts.Changes, use func(git.Runner, []Header) error) error {
	temp, err := filepath.Abs(os.TempDir())
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp(temp, "belay-checkpoints-")
	if err != nil {
		return fmt.Errorf("%w: set TMPDIR to a folder that this user can write", err)
	}
	defer os.RemoveAll(dir)
	repo, err := git.BareAs(dir, git.FormatOf(c.Commit))
	if err != nil {
		return err
	}
	pack, err := NewPack(dir, git.FormatOf(c.Commit))
	if err != nil {
		return err
	}
	defer pack.Close()
	span, err := Gather(ctx, pack, open, c)
	if err != nil {
		return err
	}
	joined, err := pack.Finish()
	if err != nil {
		return err
	}
	if err := repo.Stream(ctx, io.Discard, joined, "index-pack", "--stdin"); err != nil {
		return err
	}
	return use(repo, span)
}

// Gaps are what a checkpoint has, and an export of it cannot carry.
type Gaps struct {
	// LFS counts the files of Git LFS that the agent made. An export has their pointers.
	LFS int
	// Submodules are those with work of the agent's, which a bundle lacks.
	Submodules []string
	// Conflicts is set in the midst of a merge or a rebase. An export has their markers.
	Conflicts bool
}

// GapsOf reads a checkpoint for its Gaps.
func GapsOf(ctx context.Context, open Source, c contracts.Checkpoint) (gaps Gaps, err error) {
	err = unpacked(ctx, open, contracts.Changes{Checkpoint: c}, func(repo git.Runner, _ []Header) error {
		s, err := Load(ctx, repo, c)
		for _, r := range s.Repos {
			gaps.LFS += len(r.LFS)
			if r.Path != "" && r.Base != "" && s.HasWork(r) {
				gaps.Submodules = append(gaps.Submodules, r.Path)
			}
			for _, staged := range r.Staged {
				gaps.Conflicts = gaps.Conflicts || staged.Stage > 0
			}
		}
		return err
	})
	return gaps, err
}

// compare has git spell out a delta. Every diff, patch and figure comes from here, in a
// repository that git.Bare returned, so no setting can make two of them disagree.
func (d Delta) compare(ctx context.Context, w io.Writer, repo git.Runner, options ...string) error {
	var im git.Import
	layers := d.layers()
	if len(layers) == 0 {
		return nil
	}
	for _, paths := range layers {
		im.Commit("old", "")
		for _, path := range paths {
			im.Set(path, d[path].Old)
		}
		im.Commit("new", "")
		for _, path := range paths {
			im.Set(path, d[path].New)
		}
	}
	commits, err := im.Run(ctx, repo)
	for ; len(commits) > 1 && err == nil; commits = commits[2:] {
		err = repo.Pipe(ctx, w, "", slices.Concat([]string{"diff-tree", "-r", "--find-renames"}, options, commits[:2])...)
	}
	return err
}

// layers sorts the paths by how many changed submodule links they lie under, as no
// tree can have both a link and the files beneath it. In a layer, a folder's files come
// after a file of the same name.
func (d Delta) layers() (layers [][]string) {
	for _, name := range slices.Sorted(maps.Keys(d)) {
		depth := 0
		for dir := path.Dir(name); dir != "." && dir != "/"; dir = path.Dir(dir) {
			if d[dir].isLink() {
				depth++
			}
		}
		for len(layers) <= depth {
			layers = append(layers, nil)
		}
		layers[depth] = append(layers[depth], name)
	}
	return layers
}

// Measure lists the files of a delta, with the lines added and removed. Repo must be
// one that git.Bare returned.
func (d Delta) Measure(ctx context.Context, repo git.Runner) ([]contracts.FileChange, error) {
	var out strings.Builder
	err := d.compare(ctx, &out, repo, "--numstat", "-z")
	return parseNumstat(out.String()), err
}

func parseNumstat(out string) []contracts.FileChange {
	files := []contracts.FileChange{}
	for records := git.Records(out); len(records) > 0; records = records[1:] {
		added, rest, _ := strings.Cut(records[0], "\t")
		removed, path, _ := strings.Cut(rest, "\t")
		if path == "" && len(records) > 2 { // A rename's two paths follow.
			path, records = records[2], records[2:]
		}
		file := contracts.FileChange{Path: path, Binary: added == "-"}
		file.Added, _ = strconv.Atoi(added) // Both are 0 for a binary file.
		file.Removed, _ = strconv.Atoi(removed)
		files = append(files, file)
	}
	return files
}

// then returns the delta of d followed by next.
func (d Delta) then(next Delta) Delta {
	both := Delta{}
	maps.Copy(both, d)
	for path, change := range next {
		if earlier, changed := d[path]; changed {
			change.Old = earlier.Old
		}
		both.Set(path, change.Old, change.New)
	}
	return both
}
