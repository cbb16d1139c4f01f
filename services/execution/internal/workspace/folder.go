package workspace

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"sync"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
	"github.com/belay-run/belay/services/execution/internal/origin"
	"github.com/belay-run/belay/services/execution/internal/worktree"
)

// Folder is one seat's hold on a workspace. Several may have the same path, and
// share all that they know through its state.
type Folder struct {
	Means
	keeper                  *Keeper
	ref                     contracts.Ref
	path, shadow, stateFile string
	named                   bool
	// origin is nil unless the folder was opened as a checkout.
	origin *origin.Origin

	// busy guards these four. Last stands in for a state that is not on the disk.
	busy     sync.Mutex
	last     state
	verifier verifier
	worker   *worker
	// migrated is set once the shadow is known to have no state of format 1.
	migrated bool

	prepared *contracts.Checkpoint
	made     bool
	// unnoted is why a named folder has no base.
	unnoted error
}

// Path has no symbolic links.
func (f *Folder) Path() string { return f.path }

// Prepared returns what the journal must be told of the folder, if anything.
func (f *Folder) Prepared() *contracts.Checkpoint { return f.prepared }

// Made reports whether the node did not have the folder until it was opened.
func (f *Folder) Made() bool { return f.made }

// use lends work the folder, and returns once no worker is left.
func (f *Folder) use(ctx context.Context, work func(*session) error) error {
	return f.useWarm(ctx, func(s *session) error { return errors.Join(work(s), s.close()) })
}

// useWarm leaves the worker running, unless the work has failed.
func (f *Folder) useWarm(ctx context.Context, work func(*session) error) error {
	unlock, err := f.keeper.locks.Lock(ctx, f.shadow)
	if err != nil {
		return err
	}
	defer unlock()
	f.busy.Lock()
	defer f.busy.Unlock()

	s := &session{folder: f}
	s.state, s.found, err = readState(f.stateFile)
	if err == nil && !s.found && !f.migrated {
		s.state, s.found, err = f.migrate(ctx)
		f.migrated = err == nil && !s.found
	}
	if err != nil {
		return f.keeper.explain(err)
	}
	if !s.found {
		s.state = f.last
	}
	if err = work(s); err != nil {
		err = errors.Join(err, s.close())
	}
	return f.keeper.explain(err)
}

// pin gives the shadow links to the objects of the commit that the folder began with, so
// that they outlast whatever becomes of its repository. It must come before any worker.
func (f *Folder) pin(ctx context.Context, objects string) {
	_ = gitdir.Pin(ctx, objects, filepath.Join(f.shadow, "objects")) // Without them, the worker reads the repository's.
}

// SetUp completes a new folder. It has run carry out the setup command, if there is one
// that has yet to succeed, and then restores the checkpoint that the folder is to have.
// It names what it could not make as the checkpoint has it.
func (f *Folder) SetUp(ctx context.Context, run func(command string, passEnv []string) error) (inexact string, err error) {
	var due bool
	err = f.use(ctx, func(s *session) (err error) {
		due = f.origin != nil && f.origin.Rule.Setup != "" && !s.SetUp
		if due && s.Phase == restoring {
			_, err = s.restore(ctx, worktree.RestoreRequest{Target: s.Checkpoint, Mode: worktree.BeforeSetup})
		}
		return err
	})
	if err == nil && due {
		err = run(f.origin.Rule.Setup, f.origin.Rule.PassEnv)
	}
	if err != nil {
		return "", err
	}
	// Only now are the filters and the submodules there that the checkpoint counts on.
	err = f.use(ctx, func(s *session) (err error) {
		if !due && s.Phase != restoring {
			return nil
		}
		if s.Phase == restoring {
			if inexact, err = s.restore(ctx, worktree.RestoreRequest{Target: s.Checkpoint, Mode: worktree.Fresh}); err != nil {
				return err
			}
		}
		s.Phase, s.SetUp = complete, s.SetUp || due
		return s.keep()
	})
	return inexact, err
}

// Checkpoint saves the folder. If that is as in the latest checkpoint, it returns that
// with counts of zero, and stores nothing. Its worker stays for the next, until [Folder.Rest].
func (f *Folder) Checkpoint(ctx context.Context, verify Verify) (taken contracts.CheckpointTaken, err error) {
	err = f.useWarm(ctx, func(s *session) (err error) {
		switch {
		case !s.found && f.unnoted != nil:
			return f.unnoted
		case s.Phase != complete, s.isBlank():
			taken.Checkpoint = s.Checkpoint
		default:
			taken, err = s.save(ctx, verify)
		}
		return err
	})
	if err != nil {
		return contracts.CheckpointTaken{}, err
	}
	return taken, nil
}

// Rest ends the worker that a checkpoint has left running. It does not wait for other seats.
func (f *Folder) Rest() error {
	f.busy.Lock()
	defer f.busy.Unlock()
	return (&session{folder: f}).close()
}

// Patch writes some of the folder's changes, for git apply.
func (f *Folder) Patch(ctx context.Context, w io.Writer, changes contracts.Changes) error {
	return checkpoint.Patch(ctx, w, f.Store.Open, changes)
}
