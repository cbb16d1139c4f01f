package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/git"
)

// Diff writes a patch for people to read. It only names binary files.
func Diff(ctx context.Context, w io.Writer, open Source, c contracts.Changes) error {
	return compare(ctx, w, open, c)
}

// Patch writes a patch for git apply.
func Patch(ctx context.Context, w io.Writer, open Source, c contracts.Changes) error {
	return compare(ctx, w, open, c, "--binary", "--full-index")
}

func compare(ctx context.Context, w io.Writer, open Source, c contracts.Changes, options ...string) error {
	if c.Empty() {
		return nil
	}
	return unpacked(ctx, open, c, func(repo git.Runner) error {
		args := append([]string{"diff-tree", "-r", "--patch", "--find-renames"}, options...)
		return repo.Pipe(ctx, w, "", append(args, cmp.Or(c.From, c.Base, git.EmptyTree), c.Commit)...)
	})
}

var branchForm = regexp.MustCompile(`^\w[\w-]*(/[\w-]+)*$`)

// Bundle writes a git bundle in which branch has a commit for each checkpoint up to
// c. A repository that has c.Base can fetch it. Without a base it can be cloned.
func Bundle(ctx context.Context, w io.Writer, open Source, c contracts.Checkpoint, branch string) error {
	if c.Commit == "" {
		return errors.New("no file has changed, and git has no empty bundles: export it after a run that changes one")
	}
	if !branchForm.MatchString(branch) {
		return fmt.Errorf("%q cannot name a branch: use letters, digits, _, - and /", branch)
	}
	return unpacked(ctx, open, contracts.Changes{Checkpoint: c}, func(repo git.Runner) error {
		objects, err := repo.Output(ctx, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)")
		if err != nil {
			return err
		}
		return writeBundle(ctx, w, repo, c.Base, c.Commit, strings.Fields(objects), "refs/heads/"+branch, "HEAD")
	})
}

// unpacked lends use a temporary repository with the checkpoints of a span.
func unpacked(ctx context.Context, open Source, c contracts.Changes, use func(git.Runner) error) error {
	temp, err := filepath.Abs(os.TempDir())
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp(temp, "belay-checkpoints-")
	if err != nil {
		return fmt.Errorf("%w: set TMPDIR to a folder that this user can write", err)
	}
	defer os.RemoveAll(dir)
	repo, err := git.Bare(dir)
	if err != nil {
		return err
	}
	if err := Unpack(ctx, repo, open, c); err != nil {
		return err
	}
	return use(repo)
}
