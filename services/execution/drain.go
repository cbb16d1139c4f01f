package execution

import (
	"context"
	"time"

	"github.com/belay-run/belay/contracts"
)

// watchDrain keeps a drained node from taking new threads. Dispatch moves its old ones.
func (n *node) watchDrain(ctx context.Context) {
	for {
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return
		}
		switch drain, err := n.drains.Get(ctx, n.name); {
		case err != nil:
		// A stale read hid it when the node joined, or it was stored late.
		case drain != nil && drain.Shutdown:
			_ = n.replaceDrain(ctx, nil) // The next look makes up for a failure.
		default:
			n.slots.setDrained(byOperator(drain))
		}
	}
}

// draining reports whether the node takes no new threads, because of a shutdown or a drain.
func (n *node) draining() bool { return n.taking.Err() != nil || n.slots.isDrained() }

// byOperator tells a drain that was asked for from the one that a shutdown leaves behind.
func byOperator(drain *contracts.Drain) bool { return drain != nil && !drain.Shutdown }

// drainUnlessBack lets the node's threads go on elsewhere, unless it is back within its
// time to live. A restart thus costs them neither their folders nor their sessions.
func (n *node) drainUnlessBack(ctx context.Context) error {
	return n.replaceDrain(ctx, &contracts.Drain{Node: n.name, Pool: n.config.Pool, From: time.Now().UTC().Add(n.config.NodeTTL), Shutdown: true})
}

// replaceDrain leaves an operator's drain in place.
func (n *node) replaceDrain(ctx context.Context, drain *contracts.Drain) error {
	return n.drains.Update(ctx, n.name, 0, 0, func(old *contracts.Drain) (*contracts.Drain, error) {
		if n.slots.setDrained(byOperator(old)); byOperator(old) {
			return old, nil
		}
		return drain, nil
	})
}
