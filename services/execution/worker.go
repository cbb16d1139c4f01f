package execution

import (
	"context"
	"log/slog"
	"time"

	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
)

// worker does all that this node does for one seat, one thing at a time.
type worker struct {
	node *node
	seat wire.Seat
	log  *slog.Logger
	link *link
	// jobs is guarded by node.mu.
	jobs     []*job
	assigned chan struct{}
	// env is nil while the seat has no environment here. Otherwise it has a slot.
	env *environment
}

func newWorker(n *node, seat wire.Seat) *worker {
	return &worker{node: n, seat: seat, log: n.log.With("thread", seat.Key()), link: newLink(n, seat), assigned: make(chan struct{}, 1)}
}

// run returns when the seat has neither a job nor an environment. A work item only ever
// opens an environment. What starts a run is that the orders name it.
func (w *worker) run() {
	for {
		orders := w.link.latest()
		if w.env != nil {
			w.env.held.ackServed(orders)
		}
		switch {
		case w.env != nil && w.env.ended():
			w.teardown()
			continue
		case w.env != nil && orders.Claimed:
			w.env.runTurn()
			continue
		}
		switch j := w.nextJob(); {
		case j != nil:
			w.do(j)
		case w.env == nil:
			return
		case w.wanted(orders):
			w.claimWarm(orders.Run)
		default:
			w.stayWarm()
		}
	}
}

func (w *worker) do(j *job) {
	switch {
	case j.Run != "" && w.env != nil:
		w.env.held.add(j)
		if !w.link.latest().Follows(j.Work) {
			signal(w.env.outbox.due)
		}
	case j.Run != "":
		w.openFor(j)
		if w.env == nil {
			j.finish(w.served(j))
		}
	case j.Chore > 0:
		j.finish(w.doChore(j.Chore))
	case j.Discard != wire.Discard{}:
		j.finish(w.discard(j.Discard, j.Forget))
	case j.Forget != wire.Forget{}:
		j.finish(w.forget(j.Forget))
	default:
		j.finish(w.endEnvironment(j.Epoch))
	}
}

// nextJob also retires a worker that has neither a job nor an environment, under
// the same lock, so that no job can be given to one that has left.
func (w *worker) nextJob() (j *job) {
	w.node.mu.Lock()
	defer w.node.mu.Unlock()
	switch {
	case len(w.jobs) > 0:
		j, w.jobs = w.jobs[0], w.jobs[1:]
		w.link.expect(j.Revision)
	case w.env == nil:
		delete(w.node.workers, w.seat.Key())
		w.link.retire()
	}
	return j
}

// backgroundTimeout is the least idle time-out of an agent that waits for a command in
// the background. That may be a server which never ends, so the wait has a limit.
const backgroundTimeout = time.Hour

// stayWarm returns when there may be something else to do. An environment is not idle
// while a subagent is at work, or the agent has begun a turn that no run has yet.
func (w *worker) stayWarm() {
	e := w.env
	var shutdown, idle <-chan struct{}
	if !e.agent.HasSubagents() {
		// In this order: a command is listed until the turn that its end causes has begun.
		waits := e.agent.HasBackground()
		begun, timeout := e.agent.HasOwnTurn(), w.node.config.IdleTimeout
		if waits || begun { // A dispatch of an earlier release never gives such a turn its run.
			timeout = max(timeout, backgroundTimeout)
		}
		if !begun {
			defer w.node.slots.offer(e, waits)()
		}
		limit, cancel := awake.WithTimeout(context.Background(), timeout)
		defer cancel()
		shutdown, idle = w.node.taking.Done(), limit.Done()
	}
	// Orders that name no run leave the time-out running, as the pump keeps asking for them.
	for orders := w.link.latest(); !e.ended() && !w.wanted(orders); orders = w.link.latest() {
		e.held.ackServed(orders)
		// Dispatch keeps its answers to a subagent, an ended one too, until they have been passed.
		if err := e.pass(e.ctx, orders); err != nil {
			e.end(err)
		}
		select {
		case <-w.assigned:
			return
		case <-e.agent.Changed():
			return
		case <-w.link.changed:
		case <-e.ctx.Done():
		case <-shutdown:
			e.end(errShutdown)
		case <-idle:
			e.end(errIdle)
		}
	}
}

// wanted reports whether the orders name a run that the warm environment may begin.
func (w *worker) wanted(orders wire.Orders) bool {
	return orders.Run != "" && w.node.admits(w.env.held.opener).Err() == nil
}

// served reports whether the item of a run is known to be of no more use. One on standby is
// as soon as any node has the run, for the pool's item then stands for the environment.
func (w *worker) served(j *job) bool {
	orders := w.link.latest()
	return orders.Outlives(j.Work) || j.Standby && orders.Follows(j.Work) && (orders.Run != j.Run || orders.Claimed)
}

// openFor claims the run of an item, and opens an environment if that is granted. The
// environment then holds the item.
func (w *worker) openFor(j *job) {
	n := w.node
	if !w.needsSlot(j) {
		return
	}
	admitted := n.admits(j.Work)
	if admitted.Err() != nil || n.slots.take(admitted, j.Depth) != nil {
		return
	}
	// Dispatch would abandon the run of a node that it finds missing.
	if term, err := n.heart.await(admitted); err == nil {
		j.placed()
		// Orders that ask for neither take the agent to be running, so they are out of date.
		if orders, granted := w.claim(n.hearing, j.Run, 0); granted && (orders.Launch != nil || orders.Teardown) {
			w.env = w.open(j, orders, term)
			return
		}
	}
	n.slots.free()
}

// needsSlot reports whether the claim of an item's run may be granted. An item that comes
// again often stands for an environment elsewhere, and is not worth an eviction or a wait.
func (w *worker) needsSlot(j *job) bool {
	n := w.node
	if j.Standby {
		return w.standsIn(j)
	}
	if j.deliveries() > 1 {
		// The node takes nothing else from its pool meanwhile, unless the family is slow to answer.
		slow := time.AfterFunc(times.Repeat, j.placed)
		_, err := w.link.exchange(n.admits(j.Work), wire.Report{})
		roomTaken := !slow.Stop() && j.Node == "" && n.slots.room() == 0
		if err != nil || roomTaken {
			return false
		}
	}
	orders := w.link.latest()
	return !orders.Follows(j.Work) || orders.Run == j.Run && (!orders.Claimed || orders.Incarnation == n.incarnation)
}

// claimWarm claims a run for the environment that the worker has. A teardown cannot wait
// for dispatch. If the claim is granted after all, the release gives the message back.
func (w *worker) claimWarm(run string) {
	e := w.env
	switch orders, granted := w.claim(e.ctx, run, e.epoch); {
	case granted:
		e.unprompted = true
	// Dispatch will not give this environment the run, which gets an item once that is gone.
	case orders.Run == run:
		e.end(errOrdered)
	}
}

// claim asks for a run, on behalf of the environment with that epoch or of a new one.
func (w *worker) claim(ctx context.Context, run string, epoch uint64) (orders wire.Orders, granted bool) {
	n := w.node
	orders, err := w.link.exchange(ctx, wire.Report{Epoch: epoch, Claim: &wire.Claim{
		Run: run, Isolation: n.machine.Isolation(), StopTimeout: n.config.StopTimeout, Limits: n.limits,
	}})
	return orders, err == nil && orders.Run == run && orders.Claimed && orders.Incarnation == n.incarnation
}

// endEnvironment does a work item that asks for the end of an environment, and reports
// whether that is done.
func (w *worker) endEnvironment(epoch uint64) bool {
	if w.env != nil && w.env.epoch == epoch {
		w.env.end(errOrdered)
		return w.teardown()
	}
	ctx, cancel := awake.WithTimeout(w.node.serving, w.node.config.StopTimeout)
	defer cancel()
	return w.proveDead(ctx, epoch)
}
