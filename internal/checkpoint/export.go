package checkpoint

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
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
	errNoWork  = contracts.Refuse(contracts.CodeNotFound, "there is no commit and no changed file to put in a bundle: export it after a run that makes one")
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
	objects, err := repo.Lines(ctx, revisions, "rev-list", "--objects", "--missing=allow-any", "--no-object-names", "--stdin")
	if err != nil {
		return err
	}
	if _, err := io.WriteString(w, header+"\n"); err != nil {
		return err
	}
	return repo.Pipe(ctx, w, strings.Join(objects, "\n")+"\n", "pack-objects", "--quiet", "--delta-base-offset", "--stdout")
}

// unpacked lends use a temporary repository with the chain of some changes.
func unpacked(ctx context.Context, open Source, c contracts.Changes, use func(repo git.Runner, span []Header) error) error {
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
