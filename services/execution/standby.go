package execution

import (
	"context"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/wire"
)

// standBy does a standby item: it runs a task that is on offer to the pool, if no other
// node will. It reports whether the item is of no more use.
func (w *worker) standBy(j *job) bool {
	if w.env != nil { // The task lives here, so its runs no longer go to the pool.
		return true
	}
	switch orders, err := w.link.exchange(w.node.serving, wire.Report{}); {
	case err != nil:
		return false
	case orders.Run != j.Run, orders.Claimed:
		return true
	case w.node.leavesToOthers(w.node.serving, j):
		return false
	}
	return w.carryOut(j.Work, j.placed)
}

// leavesToOthers gives the pool's other nodes the time to live in which to take a task.
// Past that, they may be full of parents that wait, as this one may.
func (n *node) leavesToOthers(ctx context.Context, j *job) bool {
	if meta, err := j.msg.Metadata(); err != nil || time.Since(meta.Timestamp) > n.config.NodeTTL {
		return false
	}
	nodes, err := n.heart.nodes.List(ctx, "*")
	return err != nil || slices.ContainsFunc(nodes, func(other contracts.Node) bool {
		return other.Name != n.name && other.Pool == j.Pool && !other.Draining
	})
}
