package execution

import (
	"context"

	"github.com/belay-run/belay/pkg/wire"
)

// doChore does a work item that asks for a save or a rewind, and reports whether
// dispatch no longer waits for it.
func (w *worker) doChore(id uint64) bool {
	ctx := w.node.serving
	if w.env != nil {
		// A Stop of the idle agent must not wait for the chore, which then comes again.
		ctx = w.env.ctx
	}
	wanted := func(orders wire.Orders) bool {
		return orders.Chore != nil && orders.Chore.ID == id && orders.Chore.Node == w.node.name
	}
	orders, err := w.link.exchange(ctx, wire.Report{})
	if err != nil || !wanted(orders) {
		return err == nil
	}
	done := w.chore(ctx, *orders.Chore)
	if ctx.Err() != nil {
		return false
	}
	orders, err = w.link.exchange(ctx, wire.Report{Chore: &done})
	return err == nil && !wanted(orders)
}

func (w *worker) chore(ctx context.Context, c wire.Chore) wire.ChoreDone {
	n := w.node
	folder, err := n.keeper.Open(ctx, w.seat.Ref, c.Workspace, c.Place, n.checkpoints(w.seat.Ref))
	if err != nil {
		return wire.ChoreDone{ID: c.ID, Error: err.Error()}
	}
	taken, err := folder.Checkpoint(ctx)
	if err != nil {
		return wire.ChoreDone{ID: c.ID, Error: err.Error()}
	}
	taken.Number = max(taken.Number, c.Place.Checkpoint.Number)
	done := wire.ChoreDone{ID: c.ID, Saved: &taken}
	if c.Rewind != nil && c.Rewind.Commit != taken.Commit {
		done.Error = "this node cannot rewind files"
	} else if c.Rewind != nil {
		done.Rewound = new(*c.Rewind)
		done.Rewound.Number = taken.Number + 1
	}
	return done
}
