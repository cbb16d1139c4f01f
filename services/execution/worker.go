package execution

import (
	"context"
	"log/slog"
	"time"

	"github.com/belay-run/belay/pkg/awake"
	"github.com/belay-run/belay/pkg/wire"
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
	// foreseen is the last run that was claimed ahead of its work item.
	foreseen string
}

func newWorker(n *node, seat wire.Seat) *worker {
	return &worker{node: n, seat: seat, log: n.log.With("thread", seat.Key()), link: newLink(n, seat), assigned: make(chan struct{}, 1)}
}

func (w *worker) run() {
	for {
		if w.env != nil && w.env.ended() {
			w.teardown()
		}
		switch j := w.nextJob(); {
		case j != nil && j.Standby:
			j.finish(w.standBy(j))
		case j != nil && j.Run != "":
			j.finish(w.carryOut(j.Work, j.placed))
		case j != nil && j.Chore > 0:
			j.finish(w.doChore(j.Chore))
		case j != nil && j.Discard != wire.Discard{}:
			j.finish(w.discard(j.Discard, j.Forget))
		case j != nil && j.Forget != wire.Forget{}:
			j.finish(w.forget(j.Forget))
		case j != nil:
			j.finish(w.endEnvironment(j.Epoch))
		case w.env == nil:
			return
		case w.foresee():
			w.carryOut(wire.Work{Seat: w.seat, Run: w.foreseen}, func() {})
		default:
			w.stayWarm()
		}
	}
}

// foresee reports whether the orders name a new run. A warm environment claims that
// while its work item is still being stored. The item is held until the run is over.
func (w *worker) foresee() bool {
	orders := w.link.latest()
	if orders.Run == "" || orders.Claimed || orders.Run == w.foreseen {
		return false
	}
	w.foreseen = orders.Run
	return true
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
	agent := w.env.agent
	if agent.HasSubagents() {
		w.env.obey(agent.Changed, w.assigned)
		return
	}
	// In this order: a command is listed until the turn that its end causes has begun.
	waits := agent.HasBackground()
	begun, timeout := agent.HasOwnTurn(), w.node.config.IdleTimeout
	if waits || begun { // A dispatch of an earlier release never gives such a turn its run.
		timeout = max(timeout, backgroundTimeout)
	}
	if !begun {
		defer w.node.slots.offer(w.env, waits)()
	}
	idle, cancel := awake.WithTimeout(context.Background(), timeout)
	defer cancel()
	select {
	case <-w.assigned:
	case <-agent.Changed():
	// Dispatch keeps its answers to an ended subagent until they have been passed.
	case <-w.link.changed:
		if err := w.env.pass(w.env.ctx, w.link.latest()); err != nil {
			w.env.end(err)
		}
	case <-w.env.ctx.Done():
	case <-w.node.taking.Done():
		w.env.end(errShutdown)
	case <-idle.Done():
		w.env.end(errIdle)
	}
}

// carryOut claims a run and sees it to its end. It reports whether the run is over.
func (w *worker) carryOut(run wire.Work, placed func()) bool {
	over := func() bool { return w.link.latest().Run != run.Run }
	// Older orders may be about a lost run with the same id.
	if run.Run == w.foreseen && over() && w.link.latest().Revision >= run.Revision {
		return true
	}
	granted, err := w.claim(run, placed)
	if err != nil {
		return false
	}
	if granted {
		if w.env.runTurn(); w.env.ended() {
			w.teardown()
		}
	}
	return over()
}

// claim reports whether the run is this worker's. If so, it has an environment.
func (w *worker) claim(run wire.Work, placed func()) (granted bool, err error) {
	n, cold := w.node, w.env == nil
	admitted := n.admits(run)
	if err = admitted.Err(); err == nil && cold {
		err = n.slots.take(admitted, run.Depth)
	}
	if err != nil {
		return false, err
	}
	var term uint64
	if cold {
		// Dispatch would abandon the run of a node that it finds missing.
		if term, err = n.heart.await(admitted); err != nil {
			n.slots.free()
			return false, err
		}
	}
	placed()

	report := wire.Report{Claim: &wire.Claim{
		Run: run.Run, Isolation: n.machine.Isolation(), StopTimeout: n.config.StopTimeout, Limits: n.limits,
	}}
	ctx := n.hearing
	if !cold {
		// A teardown cannot wait for dispatch. If the claim is granted after
		// all, the release that follows it gives the message back.
		report.Epoch, ctx = w.env.epoch, w.env.ctx
	}
	orders, err := w.link.exchange(ctx, report)
	granted = err == nil && orders.Run == run.Run && orders.Claimed && orders.Incarnation == n.incarnation
	switch {
	// Orders that ask for neither take the agent to be running, so they are out of date.
	case cold && granted && (orders.Launch != nil || orders.Teardown):
		w.env = w.open(orders, term)
	case cold:
		n.slots.free()
		return false, err
	}
	return granted, err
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
