package worktree

import (
	"context"
	"io"
	"os"
	"strings"

	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/git"
)

// step returns what has changed since the state before. If the base has moved, that
// state is first carried over to the new one, so what came with a rebase is no change.
func (s *survey) step(ctx context.Context) (checkpoint.Delta, error) {
	step := checkpoint.Delta{}
	for path, change := range s.state.Delta {
		step[path] = change
	}
	for path, earlier := range s.since.Delta {
		before, err := s.shadow.carry(ctx, earlier, s.base[path])
		if err != nil {
			return nil, err
		}
		step.Set(path, before, s.final[path])
	}
	// A file that there is room for only now was changed before.
	for path, marks := range s.since.Marks {
		if f := s.files[path]; marks.Has(checkpoint.Omitted) && f != nil && f.unchanged {
			delete(step, path)
		}
	}
	return step, nil
}

// carry returns a file as it would be if a change had been made on top of onto. Where
// both have changed the same lines, the change stands.
func (sh *shadow) carry(ctx context.Context, change checkpoint.Change, onto git.Entry) (git.Entry, error) {
	sides := []git.Entry{change.New, change.Old, onto}
	ids, files := make([]string, len(sides)), make([]string, len(sides))
	for i, side := range sides {
		if change.Old == onto || side.Mode != git.Regular && side.Mode != git.Executable {
			return change.New, nil
		}
		ids[i], files[i] = side.ID, sh.temp("side")
	}
	err := sh.bare().Objects(ctx, ids, func(i int, content io.Reader) error {
		return writeNew(files[i], content, 0o600)
	})
	for _, file := range files {
		defer os.Remove(file)
	}
	if err != nil {
		return git.Entry{}, err
	}
	if sh.bare().Run(ctx, append([]string{"merge-file", "--ours", "--quiet"}, files...)...) != nil {
		return change.New, nil // It is binary.
	}
	merged, err := sh.store(ctx, files[:1])
	carried := git.Entry{Mode: change.New.Mode, ID: strings.Join(merged, "")}
	if change.New.Mode == change.Old.Mode {
		carried.Mode = onto.Mode
	}
	return carried, err
}
