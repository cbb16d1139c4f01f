package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/checkpoint"
	"github.com/belay-run/belay/pkg/git"
	"github.com/belay-run/belay/services/execution/internal/disk"
)

// openOwn opens a folder that belongs to Belay. Known is the journal's checkpoint.
func (f *Folder) openOwn(ctx context.Context, known contracts.Checkpoint) error {
	exists, err := disk.IsFolder(f.path)
	if err != nil {
		return err
	}
	var s state
	if exists {
		s, err = f.reopen(ctx, known)
	} else {
		s, err = f.create(ctx, known)
	}
	if err != nil {
		return err
	}
	if f.made = !exists; s.Base != known.Base || f.made && (f.origin != nil || known.Commit != "") {
		f.prepared = &s.Checkpoint
	}
	return f.handOver(ctx, s)
}

// create builds the folder under another name, so that it exists only once it is
// complete and has its shadow.
func (f *Folder) create(ctx context.Context, known contracts.Checkpoint) (s state, err error) {
	draft := f.path + ".new"
	if err := errors.Join(disk.RemoveAll(f.path), disk.RemoveAll(draft), disk.RemoveAll(f.shadow.dir)); err != nil {
		return s, err
	}
	if f.origin == nil && known.Commit == "" {
		return s, os.MkdirAll(f.path, 0o700)
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, disk.RemoveAll(draft), disk.RemoveAll(f.shadow.dir))
		}
	}()
	if err := os.MkdirAll(draft, 0o700); err != nil {
		return s, err
	}
	repo, err := f.openShadow()
	if err != nil {
		return s, err
	}
	if f.origin != nil {
		if known.Base, err = f.checkOut(ctx, draft, known); err != nil {
			return s, err
		}
	}
	if s, err = f.adopt(ctx, repo, state{}, known); err != nil {
		return s, err
	}
	index := f.shadow.index(s)
	if f.origin != nil && known.Base != "" {
		// No agent has seen this index yet, and it saves reading each file again.
		if err := copyIndex(filepath.Join(draft, ".git", "index"), index); err != nil {
			return s, err
		}
	}
	if known.Commit != "" {
		if err := over(repo, draft, draft, index).Run(ctx, "read-tree", "--reset", "-u", known.Commit); err != nil {
			return s, fmt.Errorf("restoring checkpoint %s: %w", known.Commit, err)
		}
	}
	if err := f.shadow.save(s); err != nil {
		return s, err
	}
	return s, os.Rename(draft, f.path)
}

// checkOut clones the origin into dir, and returns the commit that it is at.
func (f *Folder) checkOut(ctx context.Context, dir string, known contracts.Checkpoint) (string, error) {
	// With links, the agents' user would own the mirror's objects.
	at, err := f.origin.Clone(ctx, dir, known, f.keeper.user == nil)
	if err != nil || at.Commit == "" {
		return "", err
	}
	return at.Commit, git.Runner{Dir: dir}.Run(ctx, "reset", "--quiet", "--hard")
}

// reopen leaves the files alone, and mends what is around them.
func (f *Folder) reopen(ctx context.Context, known contracts.Checkpoint) (state, error) {
	s, found, err := f.shadow.load()
	if err != nil {
		return s, err
	}
	if f.origin != nil {
		mirrored, err := disk.IsFolder(f.origin.Dir())
		if err != nil {
			return s, err
		}
		if !found || !mirrored || known.Base != "" && known.Base != s.Base {
			at, err := f.origin.Fetch(ctx, cmp.Or(known, s.Checkpoint))
			if err != nil {
				return s, err
			}
			known.Base = at.Commit
		}
	}
	return f.catchUp(ctx, s, known)
}

// catchUp makes the next checkpoint descend from known. The shadow may well be
// ahead of it: a report may be on its way, or lost.
func (f *Folder) catchUp(ctx context.Context, s state, known contracts.Checkpoint) (state, error) {
	sameBase := known.Base == s.Base || known == contracts.Checkpoint{}
	if sameBase && (known.Commit == "" || known.Commit == s.Commit) {
		return s, nil
	}
	repo, err := f.openShadow()
	if err != nil {
		return s, err
	}
	if sameBase && s.Commit != "" && git.IsID(known.Commit) && repo.Run(ctx, "merge-base", "--is-ancestor", known.Commit, s.Commit) == nil {
		return s, nil
	}
	if s, err = f.adopt(ctx, repo, s, known); err != nil {
		return s, err
	}
	return s, f.shadow.save(s)
}

// adopt gives the shadow the objects of a checkpoint, and returns s moved to it.
func (f *Folder) adopt(ctx context.Context, repo git.Runner, s state, c contracts.Checkpoint) (_ state, err error) {
	if c.Commit != "" {
		if err := checkpoint.Unpack(ctx, repo, f.store.Open, contracts.Changes{Checkpoint: c}); err != nil {
			return s, err
		}
	}
	s.Checkpoint, s.Tree = c, git.EmptyTree
	if s.tip() != "" {
		s.Tree, err = repo.Output(ctx, "rev-parse", "--verify", "--end-of-options", s.tip()+"^{tree}")
	}
	return s, err
}
