package dispatch

import (
	"context"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/thread"
)

// liveness reads the state first. A node registers before it claims, so it is
// never found missing for an environment that it has only just made.
func (d *dispatcher) liveness(ctx context.Context, ref contracts.Ref) (thread.Liveness, error) {
	state, err := d.journal.Load(ctx, ref)
	if err != nil {
		return nil, err
	}
	nodes := thread.Liveness{}
	for _, name := range state.Family.Nodes() {
		if nodes[name], err = d.incarnation(ctx, name); err != nil {
			return nil, err
		}
		if nodes[name] == unknownLife {
			delete(nodes, name)
		}
	}
	return nodes, nil
}

// incarnation returns "" for a node whose heartbeat has expired.
func (d *dispatcher) incarnation(ctx context.Context, name string) (string, error) {
	if incarnation := d.resident.Incarnation(name); incarnation != "" {
		return incarnation, nil
	}
	node, err := d.nodes.Get(ctx, name)
	if node == nil {
		return "", err
	}
	return node.Incarnation, nil
}

// mayReturn reports whether a node's key may have expired only because NATS was away, or cannot be read.
func (d *dispatcher) mayReturn(incarnation string) bool {
	return incarnation == unknownLife || incarnation == "" && !d.inTouch.steady(time.Now())
}
