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
)

// openOwn opens a folder that belongs to Belay. Known is the journal's checkpoint.
func (f *Folder) openOwn(ctx context.Context, known contracts.Checkpoint) error {
	exists, err := isFolder(f.path)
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
	if err := errors.Join(removeAll(f.path), removeAll(draft), removeAll(f.shadow.dir)); err != nil {
		return s, err
	}
	if f.origin == nil && known.Commit == "" {
		return s, os.MkdirAll(f.path, 0o700)
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, removeAll(draft), removeAll(f.shadow.dir))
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
	var at start
	err := f.keeper.withMirror(ctx, f.origin, func(m mirror) (err error) {
		if at, err = m.startOf(ctx, known); err != nil {
			return err
		}
		args := []string{"clone", "--quiet", "--no-checkout"}
		if f.keeper.user != nil {
			args = append(args, "--no-hardlinks") // The user would own the mirror's objects.
		}
		if at.branch != "" {
			args = append(args, "--branch="+at.branch)
		}
		return git.Runner{Dir: dir}.Run(ctx, append(args, "--", m.local.Dir, ".")...)
	})
	if err != nil {
		return "", err
	}
	clone := git.Runner{Dir: dir}
	if err := clone.Run(ctx, "config", "--", "remote.origin.url", f.origin.Repo); err != nil {
		return "", err
	}
	switch {
	case at.commit == "":
		return "", clone.Run(ctx, "update-ref", "-d", "HEAD")
	case at.branch == "":
		return at.commit, clone.Run(ctx, "checkout", "--quiet", "--force", "--detach", at.commit, "--")
	}
	return at.commit, clone.Run(ctx, "reset", "--quiet", "--hard", at.commit, "--")
}

// startOf holds a workspace that has begun to its base, wherever the ref is now.
func (m mirror) startOf(ctx context.Context, known contracts.Checkpoint) (start, error) {
	pinned := known != contracts.Checkpoint{}
	at, err := m.resolve(ctx, pinned)
	if err != nil || !pinned {
		return at, err
	}
	if at.commit = ""; known.Base != "" {
		at.commit, err = m.find(ctx, known.Base)
	}
	return at, err
}

// reopen leaves the files alone, and mends what is around them.
func (f *Folder) reopen(ctx context.Context, known contracts.Checkpoint) (state, error) {
	s, found, err := f.shadow.load()
	if err != nil {
		return s, err
	}
	if f.origin != nil {
		mirrored, err := isFolder(f.keeper.mirrorDir(f.origin))
		if err != nil {
			return s, err
		}
		if !found || !mirrored || known.Base != "" && known.Base != s.Base {
			err := f.keeper.withMirror(ctx, f.origin, func(m mirror) error {
				at, err := m.startOf(ctx, cmp.Or(known, s.Checkpoint))
				known.Base = at.commit
				return err
			})
			if err != nil {
				return s, err
			}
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
