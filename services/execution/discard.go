package execution

import (
	"errors"
	"os"

	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/workspace"
)

// discard does a work item that asks for the end of folders, and reports whether that is done.
func (w *worker) discard(d wire.Discard, f wire.Forget) bool {
	n := w.node
	ctx, cancel := awake.WithTimeout(n.serving, n.config.CheckoutTimeout)
	defer cancel()
	w.restGit()
	err := n.keeper.Discard(ctx, w.seat, d, n.means(w.seat))
	// Another try would find the same, unless the store was only out of reach.
	if errors.Is(err, workspace.ErrKept) && ctx.Err() == nil && !bus.IsUnanswered(err) {
		w.log.Warn("a folder has work that is not saved, and stays until its thread is deleted", "error", err)
		err = nil
	}
	switch traces := n.tracesOf(w.seat.Ref); {
	case d.Deleted:
		err = errors.Join(err, traces.erase(ctx, f, d.Children))
	case w.env == nil: // A thread that has moved back here may be using its attachments.
		err = errors.Join(err, os.RemoveAll(traces.attachments(w.seat.Child)))
	}
	if d.Deleted {
		err = errors.Join(err, n.witness.forget(w.seat.Ref, d.Children))
	}
	if err != nil {
		w.log.Warn("a folder or a session could not be removed", "error", err)
	}
	return err == nil
}
