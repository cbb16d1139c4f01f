package execution

import (
	"context"

	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
)

// awaitQuiet lets the runs in progress finish, once the node is told to shut down.
// Idle environments end by themselves.
func (n *node) awaitQuiet(hurry <-chan struct{}) {
	ctx, cancel := awake.WithTimeout(n.serving, n.config.DrainTimeout)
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
	ctx, cancelTeardowns := awake.WithTimeout(ctx, n.config.StopTimeout)
	defer cancelTeardowns()
	_ = n.slots.awaitEmpty(ctx)
}

// admits returns the context in which a run may begin. While the node shuts down
// that is only a task, as a run in progress may be waiting for it.
func (n *node) admits(run wire.Work) context.Context {
	if run.Depth > 0 && n.slots.inUse() > 0 {
		return n.serving
	}
	return n.taking
}

// awaitWorkers gives the teardowns time to be reported. If dispatch does not answer,
// the reports are left in its inbox. If NATS is gone too, dispatch learns of the
// teardowns from the records when the node is back.
func (n *node) awaitWorkers(stopHearing, stopReporting func()) {
	patience := n.config.CancelGrace + n.config.KillGrace + times.Exchange
	defer awake.AfterFunc(patience, stopHearing)()
	defer awake.AfterFunc(patience+times.Exchange, stopReporting)()
	n.working.Wait()
}

// whileHearing returns a context that also ends with the node's hearing.
func (n *node) whileHearing(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	unwatch := context.AfterFunc(n.hearing, cancel)
	return ctx, func() {
		unwatch()
		cancel()
	}
}

// leave stores a report, for dispatch to find when it is back. The inbox keeps the order.
func (l *link) leave(ctx context.Context, report wire.Report) error {
	n := l.node
	report.Token, report.Child, report.Incarnation = randomWord(), l.seat.Child, n.incarnation
	return retry.Do(ctx, n.log, "leave a report on "+l.seat.Key(), func() error {
		return n.bus.Store(ctx, wire.InboxSubject(wire.FromNode, l.seat.Ref, n.name), report)
	})
}
