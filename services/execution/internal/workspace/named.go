package workspace

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
)

// BaselineTimeout is the longest that a run waits for a named folder to be noted.
const BaselineTimeout = 5 * time.Second

var errTooLarge = fmt.Errorf("reading its files takes over %s: choose a smaller folder, or list the bulk in .gitignore", BaselineTimeout)

// openNamed opens a folder that a sender named. The agent can work there even if
// its changes cannot be tracked, so that is left for Checkpoint to report.
func (f *Folder) openNamed(ctx context.Context, s *session, known contracts.Checkpoint) error {
	if !f.isNoted(s) {
		if err := f.noteBaseline(ctx, s); err != nil {
			f.unnoted = fmt.Errorf("changes in %s are not tracked, as its first state could not be noted: %w", f.path, err)
			return context.Cause(ctx)
		}
	}
	if s.Base != known.Base {
		f.prepared = new(s.Checkpoint)
		return nil
	}
	had := s.state
	s.follow(known)
	if s.state == had {
		return nil
	}
	return s.keep()
}

// isNoted reports whether the node has a named folder's first state.
func (f *Folder) isNoted(s *session) bool {
	shadowed, _ := disk.IsFolder(f.shadow) // It is false with an error.
	return s.found && shadowed
}

// noteBaseline commits the files as they are to a new shadow.
func (f *Folder) noteBaseline(ctx context.Context, s *session) (err error) {
	ctx, cancel := awake.WithTimeoutCause(ctx, BaselineTimeout, errTooLarge)
	defer cancel()
	forget := func() error { return errors.Join(s.close(), os.RemoveAll(f.stateFile), disk.RemoveAll(f.shadow)) }
	if err := forget(); err != nil {
		return err
	}
	s.state = state{}
	var (
		own   gitdir.Repository
		top   string
		found bool
	)
	err = f.keeper.user.Do(func() error {
		own, top, found = gitdir.Enclosing(f.path)
		return nil
	})
	if found {
		s.Top = top
	}
	// Root makes no links in a repository that an agent may have pointed anywhere.
	if found && f.keeper.user == nil {
		f.pin(ctx, filepath.Join(own.Common, "objects"))
	}
	if err == nil {
		err = s.begin(ctx)
	}
	if err != nil {
		return errors.Join(err, forget())
	}
	return s.keep()
}
