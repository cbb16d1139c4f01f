package execution

import (
	"context"
	"time"

	"github.com/belay-run/belay/pkg/bus"
)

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

// awaitWorkers gives the teardowns time to be reported. What dispatch has not
// heard by then, it learns from the records when the node is back.
func (n *node) awaitWorkers(stopReporting func()) {
	patience := time.AfterFunc(n.config.CancelGrace+n.config.KillGrace+bus.Timeout, stopReporting)
	defer patience.Stop()
	n.working.Wait()
}
