package execution

import (
	"context"
	"time"

	"github.com/belay-run/belay/contracts"
)

// watchDrain keeps a drained node from taking new threads. Dispatch moves its old ones.
func (n *node) watchDrain(ctx context.Context) error {
	return n.drains.Mirror(ctx, n.name, 15*time.Second, func(_ string, drain *contracts.Drain) { n.slots.setDrained(ordered(drain)) })
}

func ordered(drain *contracts.Drain) bool { return drain != nil && !drain.Shutdown }

// leaveDrain lets the node's threads go on elsewhere, unless it is back within its
// time to live. A restart thus costs them neither their folders nor their sessions.
func (n *node) leaveDrain(ctx context.Context) error {
	return n.replaceDrain(ctx, &contracts.Drain{Node: n.name, Pool: n.config.Pool, From: time.Now().UTC().Add(n.config.NodeTTL), Shutdown: true})
}

// replaceDrain leaves an operator's drain in place.
func (n *node) replaceDrain(ctx context.Context, drain *contracts.Drain) error {
	return n.drains.Update(ctx, n.name, 0, 0, func(old *contracts.Drain) (*contracts.Drain, error) {
		if n.slots.setDrained(ordered(old)); ordered(old) {
			return old, nil
		}
		return drain, nil
	})
}
