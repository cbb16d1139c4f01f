package checkpoint

import (
	"context"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/git"
)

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
