package execution

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/workspace"
)

const (
	// checkpointTime is how long the end of a run waits for its checkpoint.
	checkpointTime = 2 * time.Minute
	// findingTime is how long a prompt waits for the checkpoint before it.
	findingTime = checkpointTime / 4
)

// files is an environment's workspace.
type files struct {
	*workspace.Folder
	place wire.Place
	// known is the last checkpoint that dispatch was told of. Whole is set if it was
	// also told that this has all of the folder.
	known contracts.Checkpoint
	whole bool
}

func newFiles(folder *workspace.Folder, place wire.Place) *files {
	return &files{Folder: folder, place: place, known: place.Checkpoint, whole: !place.Unsaved}
}

// checkpoint saves the files, and returns the item that says so, or why not.
func (e *environment) checkpoint(ctx context.Context, within time.Duration, verify workspace.Verify) wire.Item {
	limited, cancel := awake.WithTimeoutCause(ctx, within, fmt.Errorf("it took more than %s", within))
	defer cancel()
	f := e.files
	taken, err := f.Checkpoint(limited, verify)
	// Whoever sent a task off with a checkout of its own gets all that it has changed.
	if err == nil && f.place.Owner != "" && taken.Number > f.place.Checkpoint.Number {
		taken.Diff, err = e.patch(limited, contracts.Changes{From: f.place.Start, Checkpoint: taken.Checkpoint})
	}
	if err != nil && limited.Err() != nil {
		err = context.Cause(limited)
	}
	// The log must not have the secrets either. File names and git's errors can quote them.
	secrets := e.outbox.hidden()
	if err != nil {
		err = errors.New(secrets.Text(err.Error()))
	}
	if ctx.Err() == nil {
		logUnsaved(e.log, secrets.Text(taken.Omitted), err)
	}
	if err != nil {
		return wire.Item{Unsaved: &contracts.CheckpointFailed{Error: workspace.Reason(err)}}
	}
	return wire.Item{Saved: &taken}
}

// logUnsaved writes a line if a checkpoint has failed, or lacks something.
func logUnsaved(log *slog.Logger, omitted string, err error) {
	switch {
	case err != nil:
		log.Warn("a checkpoint failed", "error", err)
	case omitted != "":
		log.Warn("a checkpoint is incomplete", "omitted", omitted)
	}
}

// note takes in what dispatch is about to hear of a checkpoint, and reports whether that is news.
func (f *files) note(item wire.Item) bool {
	known, whole := f.known, f.whole
	if f.whole = item.Saved != nil && item.Saved.Omitted == ""; item.Saved != nil {
		f.known = item.Saved.Checkpoint
	}
	return f.known != known || f.whole != whole
}

// findChanges saves what a setup command or a person has changed, so that it is no part
// of the run that is about to begin. If that fails, the run's own checkpoint covers it.
func (e *environment) findChanges() {
	if e.ended() {
		return
	}
	if item := e.checkpoint(e.ctx, findingTime, workspace.Never); !e.ended() && e.files.note(item) {
		e.outbox.Put(e.attribute(item))
	}
}

// attribute marks a checkpoint whose changes cannot be those of the run's agent.
func (e *environment) attribute(item wire.Item) wire.Item {
	if item.Saved != nil {
		item.Saved.Found = e.unprompted
	}
	return item
}

// lastCheckpoint follows the killing. It must leave time to report the teardown. After a
// shutdown, the node cannot be asked to mend a damaged chain, so it looks for one now.
func (e *environment) lastCheckpoint() []wire.Item {
	n := e.node
	if e.files == nil || e.link.latest().Epoch != e.epoch {
		return nil
	}
	within := max((n.config.StopTimeout-n.config.CancelGrace-n.config.KillGrace)/2, n.config.StopTimeout/4)
	if n.serving.Err() != nil {
		within = min(within, times.Exchange)
	}
	verify := workspace.Never
	if errors.Is(context.Cause(e.ctx), errShutdown) {
		verify = workspace.Always
	}
	return []wire.Item{e.attribute(e.checkpoint(n.reporting, within, verify))}
}

func (e *environment) patch(ctx context.Context, changes contracts.Changes) (*contracts.Patch, error) {
	whole := &capped{room: contracts.MaxAttachment}
	if err := e.files.Patch(ctx, whole, changes); err != nil {
		return nil, err
	}
	masked := e.outbox.hidden().Text(whole.kept.String())
	text := strings.ToValidUTF8(masked[:min(len(masked), contracts.MaxResult+1)], "\uFFFD")
	patch := &contracts.Patch{Text: contracts.Abridge(text, contracts.MaxResult), Cut: len(text) > contracts.MaxResult}
	if whole.room >= 0 && len(masked) <= contracts.MaxAttachment && text != "" {
		patch.Whole = e.store(ctx, []byte(masked))
	}
	return patch, nil
}

// capped keeps the beginning of what it is given. Its room goes below 0 if that is not all.
type capped struct {
	kept strings.Builder
	room int
}

func (c *capped) Write(p []byte) (int, error) {
	c.kept.Write(p[:min(len(p), max(c.room, 0))])
	c.room -= len(p)
	return len(p), nil
}
