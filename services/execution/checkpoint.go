package execution

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/bus"
	"github.com/belay-run/belay/pkg/wire"
)

// checkpointTime is how long the end of a run waits for its checkpoint.
const checkpointTime = 2 * time.Minute

// checkpoint saves the files, and returns the item that says so, or why not.
func (e *environment) checkpoint(ctx context.Context, within time.Duration) wire.Item {
	ctx, cancel := context.WithTimeoutCause(ctx, within, fmt.Errorf("it took more than %s", within))
	defer cancel()
	taken, err := e.files.Checkpoint(ctx)
	// Whoever sent a task off with a checkout of its own gets all that it has changed.
	if place := e.files.place; err == nil && place.Owner != "" && taken.Number > place.Checkpoint.Number {
		taken.Diff, err = e.patch(ctx, place.Start)
	}
	if err == nil {
		return wire.Item{Saved: &taken}
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return wire.Item{Unsaved: &contracts.CheckpointFailed{Error: contracts.Abridge(strings.ToValidUTF8(err.Error(), "\uFFFD"), contracts.MaxReason/2)}}
}

// lastCheckpoint follows the killing. It must leave time to report the teardown.
func (e *environment) lastCheckpoint() []wire.Item {
	n := e.node
	if e.files == nil || e.link.latest().Epoch != e.epoch {
		return nil
	}
	within := max((n.config.StopTimeout-n.config.CancelGrace-n.config.KillGrace)/2, n.config.StopTimeout/4)
	if n.serving.Err() != nil {
		within = min(within, bus.Timeout)
	}
	return []wire.Item{e.checkpoint(n.reporting, within)}
}

func (e *environment) patch(ctx context.Context, from string) (*contracts.Patch, error) {
	whole := &capped{room: contracts.MaxAttachment}
	if err := e.files.Patch(ctx, whole, from); err != nil {
		return nil, err
	}
	text := strings.ToValidUTF8(string(whole.kept.Bytes()[:min(whole.kept.Len(), contracts.MaxResult+1)]), "\uFFFD")
	patch := &contracts.Patch{Text: contracts.Abridge(text, contracts.MaxResult), Cut: len(text) > contracts.MaxResult}
	if whole.room >= 0 && text != "" {
		patch.Whole = e.store(ctx, whole.kept.Bytes())
	}
	return patch, nil
}

// capped keeps the beginning of what it is given. Its room goes below 0 if that is not all.
type capped struct {
	kept bytes.Buffer
	room int
}

func (c *capped) Write(p []byte) (int, error) {
	c.kept.Write(p[:min(len(p), max(c.room, 0))])
	c.room -= len(p)
	return len(p), nil
}
