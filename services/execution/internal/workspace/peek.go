package workspace

import (
	"context"
	"fmt"
	"time"

	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/services/execution/internal/preview"
	"github.com/belay-run/belay/services/execution/internal/worktree"
)

// peekWithin bounds a peek, for which an agent's further output waits.
const peekWithin = 10 * time.Second

// Peek says what is at some absolute paths, and may read those in the folder plans too.
// The worker does the reading, so it gets nothing that an agent could not. It stays
// for the next, until [Folder.Rest].
func (f *Folder) Peek(ctx context.Context, paths []string, plans string) (files []preview.File, err error) {
	ctx, cancel := awake.WithTimeoutCause(ctx, peekWithin, fmt.Errorf("it took more than %s", peekWithin))
	defer cancel()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx) // A failed session would cost the next checkpoint its worker.
	}
	err = f.useWarm(ctx, func(s *session) error {
		worker, err := s.worker(ctx)
		if err == nil {
			files, err = worker.Peek(ctx, worktree.PeekRequest{Paths: paths, Plans: plans})
		}
		return err
	})
	return files, err
}
