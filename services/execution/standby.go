package execution

import (
	"context"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// standsIn reports whether this node is to run a task that is on offer to the pool,
// because no other will.
func (w *worker) standsIn(j *job) bool {
	_, err := w.link.exchange(w.node.serving, wire.Report{})
	return err == nil && !w.served(j) && !w.node.leavesToOthers(w.node.serving, j)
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
