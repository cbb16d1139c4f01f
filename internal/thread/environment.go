package thread

import (
	"cmp"
	"fmt"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// Env is an environment, from the claim that makes it until it is known dead.
type Env struct {
	Epoch       uint64
	Node        string
	Incarnation string
	Isolation   contracts.Proof
	StopTimeout time.Duration
	// Opener is the run whose claim made it.
	Opener string

	Ready    bool
	CanSteer bool
	Batches  bool
	// Tokens is how many of them the agent reports.
	Tokens contracts.Coverage
	// Background are the commands whose end will wake the agent.
	Background []string
	// Session becomes the thread's once it has had a prompt. Until then it may
	// lack the earlier conversation.
	Session string

	// Closing is the reason for the teardown, once there is one.
	Closing   contracts.CloseReason
	ClosingAt time.Time
	Error     string
	Cause     contracts.Cause
	// Lost says why the thread is quarantined.
	Lost string
	// Stopped is set once a Stop has covered it, and outlasts a Stop that fails.
	Stopped bool
	// Output is how many bytes the agent and its subagents have put out in this run.
	Output int64
	// Natives are the places in Family.Threads of its subagents, ended ones too.
	Natives []int

	// HeardAt is when the agent last did or was given anything.
	HeardAt time.Time
	// Reports is the number of the last report taken.
	Reports uint64
	// Pending are the orders that the node has not yet passed to the agent.
	Pending []wire.Order
}

func (t *Thread) closing() bool { return t.Env != nil && t.Env.Closing != "" }

func (t *Thread) quarantined() bool { return t.Env != nil && t.Env.Lost != "" }

// close starts the teardown of t's environment. The first reason stands, except
// that a Stop overrides any but a failure.
func (d *draft) close(t *Thread, reason contracts.CloseReason, cause string) {
	d.closeFor(t, contracts.EnvironmentClosing{Reason: reason, Error: cause})
}

func (d *draft) closeFor(t *Thread, why contracts.EnvironmentClosing) {
	env := t.Env
	overrides := why.Reason == contracts.CloseStop && env.Closing != contracts.CloseStop && env.Error == ""
	if t.quarantined() || t.closing() && !overrides {
		return
	}
	why.Epoch = env.Epoch
	d.emit(t, "", &why)
	d.cancelWhere("the agent is being torn down", d.heldBy(t))
	d.dropUnprompted(t)
}

// release ends a teardown: the node has shown that every process is dead.
func (d *draft) release(t *Thread, released wire.Released) {
	env := t.Env
	if t.quarantined() {
		d.emit(t, "", &contracts.ThreadRecovered{Epoch: env.Epoch, Proof: env.Isolation})
		return
	}
	d.endNatives(t)
	if t.claimed() {
		switch env.Closing {
		case contracts.CloseStop:
			d.endRun(t, contracts.RunEnded{Outcome: contracts.RunStopped}, contracts.ToolInterrupted)
		case contracts.CloseRestart:
			d.endRun(t, contracts.RunEnded{Outcome: contracts.RunRestarted}, contracts.ToolInterrupted)
		case contracts.ClosePause:
			d.endRun(t, contracts.RunEnded{Outcome: contracts.RunPaused}, contracts.ToolInterrupted)
		case contracts.CloseShutdown:
			d.endRun(t, t.failure(contracts.RunFailed, env.Error, ""), contracts.ToolInterrupted)
		default:
			d.endRun(t, t.breakdown(released.Stderr), contracts.ToolUnknown)
		}
	}
	d.emit(t, "", &contracts.EnvironmentReleased{Epoch: env.Epoch, Proof: env.Isolation})
}

// abandon gives up on an environment that may still be alive.
func (d *draft) abandon(t *Thread, why string) {
	if t.quarantined() {
		return
	}
	pauses := d.pausesIfLost(t)
	if pauses {
		d.close(t, contracts.ClosePause, "")
	}
	d.emit(t, "", &contracts.ThreadQuarantined{Node: t.Env.Node, Epoch: t.Env.Epoch, Detail: why})
	d.endNatives(t)
	switch {
	case pauses:
		d.endRun(t, contracts.RunEnded{Outcome: contracts.RunPaused}, contracts.ToolUnknown)
	// A run that is unclaimed has nothing to do with this environment, and waits.
	case t.claimed():
		d.endRun(t, t.failure(contracts.RunAbandoned, why, ""), contracts.ToolUnknown)
	}
}

// breakdown describes the end of a run whose environment failed.
func (t *Thread) breakdown(stderr string) contracts.RunEnded {
	if t.Env.Cause == contracts.CauseUnsupported {
		return contracts.RunEnded{Outcome: contracts.RunFailed, Cause: t.Env.Cause, Error: t.Env.Error}
	}
	end := t.failure(contracts.RunFailed, cmp.Or(t.Env.Error, "the agent's processes ended"), stderr)
	end.Cause = t.Env.Cause
	return end
}

// failure describes the end of a run whose agent was lost, and what became of
// its message.
func (t *Thread) failure(outcome contracts.RunOutcome, cause, stderr string) contracts.RunEnded {
	fate := "The message is still queued."
	switch {
	case t.mayHaveGotPrompt():
		fate = "The agent may not have read its last message, which is not sent again."
	case t.Run.Message == "":
		fate = "The answers are kept: resume the thread to try again."
	}
	text := cause + "\n" + fate
	if stderr != "" {
		text += "\nThe end of its stderr:\n" + stderr
	}
	return contracts.RunEnded{Outcome: outcome, Error: text}
}

func (d *draft) abandonLost(in Tick) {
	for _, t := range d.Threads {
		if why := t.lost(in, d.now); why != "" && !d.full() {
			d.abandon(t, why)
		}
	}
}

// pauseLost does ahead of the Tick what that would do to the runs that only wait.
func (d *draft) pauseLost(nodes Liveness) {
	for _, t := range d.Threads {
		if d.pausesIfLost(t) && !d.full() {
			if why := t.Env.nodeGone(nodes); why != "" {
				d.abandon(t, why)
			}
		}
	}
}

// pausesIfLost is stricter than onlyWaits, as a lost node may have passed on any order
// that it was sent.
func (f *Family) pausesIfLost(t *Thread) bool { return f.onlyWaits(t) && len(t.Env.Pending) == 0 }

// lost says why t's environment must be given up, if it must.
func (t *Thread) lost(in Tick, now time.Time) string {
	env := t.Env
	if env == nil {
		return ""
	}
	why := env.nodeGone(in.Nodes)
	if why == "" && !in.OutOfTouch && t.closing() && !now.Before(env.deadline()) {
		why = fmt.Sprintf("node %s did not finish the teardown in %s", env.Node, env.StopTimeout)
	}
	return why
}

// nodeGone says how the life of the node that made e has ended, if it is known to have.
func (e *Env) nodeGone(nodes Liveness) string {
	switch incarnation, known := nodes[e.Node]; {
	case known && incarnation == "":
		return fmt.Sprintf("node %s stopped sending heartbeats", e.Node)
	case known && incarnation != e.Incarnation:
		return fmt.Sprintf("node %s was restarted", e.Node)
	}
	return ""
}

func (e *Env) deadline() time.Time { return e.ClosingAt.Add(e.StopTimeout) }
