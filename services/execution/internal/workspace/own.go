package workspace

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/execution/internal/disk"
)

// openOwn opens a folder that belongs to Belay. Known is the journal's checkpoint.
func (f *Folder) openOwn(ctx context.Context, s *session, known contracts.Checkpoint) error {
	exists, err := disk.IsFolder(f.path)
	if err != nil {
		return err
	}
	f.made = !exists || s.Phase == making
	if f.made {
		err = f.create(ctx, s, known)
	} else {
		err = f.reopen(ctx, s, known)
	}
	if err != nil {
		return err
	}
	if s.Start() != known.Start() || f.made && (f.origin != nil || known.Commit != "") {
		f.prepared = new(s.Checkpoint)
	}
	return f.keeper.handOver(workspaces, f.path)
}

// create makes the folder as the workspace began. [Folder.SetUp] does the rest.
func (f *Folder) create(ctx context.Context, s *session, known contracts.Checkpoint) (err error) {
	if err := f.remove(); err != nil {
		return err
	}
	s.state = state{Checkpoint: known}
	if f.origin == nil && known.Commit == "" {
		f.last = s.state
		return os.MkdirAll(f.path, 0o700)
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.close(), f.remove())
		}
	}()
	s.Phase = making
	if err := s.keep(); err != nil {
		return err
	}
	if err := os.MkdirAll(f.path, 0o700); err != nil {
		return err
	}
	if f.origin != nil {
		if err := f.checkOut(ctx, s); err != nil {
			return err
		}
	}
	s.Phase = complete
	if known.Commit != "" {
		s.Phase = restoring
	}
	return s.keep()
}

func (f *Folder) checkOut(ctx context.Context, s *session) error {
	// With links, the agents' user would own the mirror's objects.
	start, err := f.origin.Clone(ctx, f.path, s.Checkpoint, f.keeper.user == nil)
	if err != nil {
		return err
	}
	s.Branch = start.Branch
	if s.Start() == "" {
		s.Base = start.Commit
	}
	f.pin(ctx, filepath.Join(f.origin.Dir(), "objects"))
	if err := f.keeper.handOver(workspaces, f.path); err != nil {
		return err
	}
	return s.begin(ctx)
}

// reopen leaves the files alone, and mends what is around them.
func (f *Folder) reopen(ctx context.Context, s *session, known contracts.Checkpoint) error {
	had := s.state
	s.follow(known)
	shadowed, err := disk.IsFolder(f.shadow)
	if err != nil {
		return err
	}
	if f.origin != nil && (!s.found || !shadowed || s.Start() != had.Start()) {
		start, err := f.origin.Fetch(ctx, s.Checkpoint)
		if err != nil {
			return err
		}
		if s.Start() == "" {
			s.Base = start.Commit
		}
		if err := disk.RemoveAll(f.shadow); err != nil {
			return err
		}
		s.First = ""
		f.pin(ctx, filepath.Join(f.origin.Dir(), "objects"))
	}
	if s.state == had {
		return nil
	}
	return s.keep()
}

// remove takes the state last, so that what is left of a folder is never taken for all of it.
func (f *Folder) remove() error {
	if exists, _ := disk.IsFolder(f.path); exists && !isEmpty(f.path) {
		// On a full disk this fails, and the removal is all the more welcome.
		_ = state{Phase: making}.write(f.stateFile)
	}
	if err := errors.Join(disk.RemoveAll(f.path), disk.RemoveAll(f.path+".new"), disk.RemoveAll(f.shadow)); err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(f.stateFile), os.RemoveAll(f.stateFile+".new"))
}
