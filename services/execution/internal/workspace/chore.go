package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/worktree"
)

// Do saves a folder and reads that back, and then rewinds it if the chore says so.
// It may be repeated.
func (k *Keeper) Do(ctx context.Context, ref contracts.Ref, c wire.Chore, means Means) wire.ChoreDone {
	done := wire.ChoreDone{ID: c.ID}
	f, err := k.locate(ref, c.Workspace, c.Place, means)
	if err == nil {
		err = f.use(ctx, func(s *session) error { return s.do(ctx, c, &done) })
	}
	if err != nil {
		done.Error = Reason(err)
	}
	return done
}

// Reason makes an error fit for the journal.
func Reason(err error) string {
	return contracts.Abridge(strings.ToValidUTF8(err.Error(), "\uFFFD"), contracts.MaxReason/2)
}

func (s *session) do(ctx context.Context, c wire.Chore, done *wire.ChoreDone) error {
	f := s.folder
	exists, err := disk.IsFolder(f.path)
	switch {
	case err != nil:
		return err
	case f.named && (!f.isNoted(s) || s.Base != c.Place.Checkpoint.Base):
		return fmt.Errorf("node %s does not track the changes in %s: the thread's next run begins to, or says why it cannot", f.keeper.node, f.path)
	// No agent has been in a folder that is not complete.
	case !exists || s.Phase != complete:
		done.Gone = true
		return f.remove()
	case s.Rewind != nil && s.Rewind.ID == c.ID && s.Rewind.Rewound != nil:
		*done = *s.Rewind
		return nil
	}
	s.follow(c.Place.Checkpoint)

	began := time.Now()
	blank := s.isBlank() && (c.Rewind == nil || c.Rewind.Commit == "")
	taken := contracts.CheckpointTaken{Checkpoint: s.Checkpoint}
	if !blank {
		if taken, err = s.save(ctx, Always); err != nil {
			return err
		}
	}
	done.Saved = &taken
	switch {
	case c.Rewind == nil:
		return nil
	case s.Rewind != nil && s.Rewind.ID == c.ID: // It was cut short, and the folder is half rewound.
		done.Saved = s.Rewind.Saved
	default:
		if other := f.keeper.turns.around(f); other != "" {
			return fmt.Errorf("the agent of %s is at work in that folder: wait for its run to end, or stop it", other)
		}
		s.RewindBegan = began
	}
	if !blank {
		if done.Inexact, err = s.rewind(ctx, *c.Rewind, *done); err != nil {
			return err
		}
	}
	number := s.Number + 1
	s.Checkpoint = *c.Rewind
	s.Number = number
	finished := *done
	finished.Rewound = new(s.Checkpoint)
	s.Rewind = &finished
	if err := s.keep(); err != nil {
		return err
	}
	*done = finished
	return nil
}

// rollbackTime is how long a rewind that has run out of time has to take itself back.
const rollbackTime = time.Minute

// rewind follows a save. If it fails on the way, it takes the folder back to what that saved.
func (s *session) rewind(ctx context.Context, target contracts.Checkpoint, saved wire.ChoreDone) (inexact string, err error) {
	if err := checkpoint.Check(ctx, s.folder.Store.Open, target); err != nil {
		return "", err
	}
	s.Rewind = &saved
	if err := s.keep(); err != nil {
		return "", err
	}
	inexact, err = s.restore(ctx, worktree.RestoreRequest{Target: target, Mode: worktree.Rewind, Began: s.RewindBegan})
	if err == nil {
		return inexact, nil
	}
	stuck := s.close()
	// One that is cancelled is given again, and goes on where it was.
	if errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
		var cancel context.CancelFunc
		ctx, cancel = awake.WithTimeout(context.WithoutCancel(ctx), rollbackTime)
		defer cancel()
	}
	if stuck = cmp.Or(stuck, context.Cause(ctx)); stuck == nil {
		_, stuck = s.save(ctx, Never)
	}
	if stuck == nil {
		_, stuck = s.restore(ctx, worktree.RestoreRequest{Target: saved.Saved.Checkpoint, Mode: worktree.Rewind})
	}
	if stuck != nil {
		return "", errors.Join(err, fmt.Errorf("the files may be partly rewound, and checkpoint %d has them as they were: %w", saved.Saved.Number, stuck))
	}
	return "", err
}
