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
		if drain, err := n.drains.Get(ctx, n.name); err == nil {
			n.slots.setDrained(ordered(drain))
		}
	}
}

func (n *node) draining() bool { return n.taking.Err() != nil || n.slots.isDrained() }

// awaitQuiet lets the runs in progress finish, once the node is told to shut down.
// Idle environments end by themselves.
func (n *node) awaitQuiet(hurry <-chan struct{}) {
	ctx, cancel := context.WithTimeout(n.serving, n.config.DrainTimeout)
	defer cancel()
	if busy := n.slots.inUse(); busy > 0 && ctx.Err() == nil {
		n.log.Info("draining", "environments", busy, "timeout", n.config.DrainTimeout.String())
	}
	go func(over <-chan struct{}) {
		select {
		case <-hurry:
			cancel()
		case <-over:
		}
	}(ctx.Done())
	_ = n.slots.awaitNoneLive(ctx) // The rest are torn down.
	// A teardown has its checkpoint to store. It also waits for dispatch, which may be gone.
	ctx, cancelTeardowns := context.WithTimeout(ctx, n.config.StopTimeout)
	defer cancelTeardowns()
	_ = n.slots.awaitEmpty(ctx)
}

// admits returns the context in which a run may begin. While the node shuts down
// that is only a task in a workspace here, as a run in progress may be waiting for it.
func (n *node) admits(j *job) context.Context {
	if j.Depth > 0 && n.slots.inUse() > 0 {
		return n.serving
	}
	return n.taking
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
