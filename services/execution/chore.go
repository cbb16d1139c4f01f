package execution

import (
	"context"
	"errors"
	"fmt"

	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/wire"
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
	limit := w.node.config.CheckoutTimeout
	limited, cancel := awake.WithTimeoutCause(ctx, limit, fmt.Errorf("%w after %s: raise execution.checkout_timeout", context.DeadlineExceeded, limit))
	defer cancel()
	w.restGit()
	done := w.node.keeper.Do(limited, w.seat.Ref, c, w.node.means(w.seat))
	switch {
	case ctx.Err() != nil, done.Gone:
	case done.Saved == nil:
		logUnsaved(w.log, "", errors.New(done.Error))
	default:
		logUnsaved(w.log, done.Saved.Omitted, nil)
	}
	return done
}
