package checkpoint

import (
	"cmp"
	"context"
	"io"
	"strconv"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/git"
)

// Check reads back all that c needs. It does not need the git program.
func Check(ctx context.Context, open Source, c contracts.Checkpoint) (err error) {
	var walked []string
	for commit := c.Commit; commit != "" && commit != c.Base; {
		if err := checkStep(commit, walked); err != nil {
			return err
		}
		walked = append(walked, commit)
		commit, err = read(ctx, open, commit, func(pack io.Reader) error {
			_, err := io.Copy(io.Discard, pack)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Stat lists the files that Diff shows.
func Stat(ctx context.Context, open Source, c contracts.Changes) ([]contracts.FileChange, error) {
	files := []contracts.FileChange{}
	if c.Empty() {
		return files, nil
	}
	err := unpacked(ctx, open, c, func(repo git.Runner) error {
		out, err := repo.Output(ctx, "diff-tree", "-r", "-z", "--numstat", "--find-renames", cmp.Or(c.From, c.Base, git.EmptyTree), c.Commit)
		for records := strings.Split(out, "\x00"); len(records) > 1; records = records[1:] {
			fields := strings.SplitN(records[0], "\t", 3)
			f := contracts.FileChange{Path: fields[2], Binary: fields[0] == "-"}
			f.Added, _ = strconv.Atoi(fields[0])
			f.Removed, _ = strconv.Atoi(fields[1])
			if f.Path == "" {
				f.Path, records = records[2], records[2:]
			}
			files = append(files, f)
		}
		return err
	})
	return files, err
}
