package thread

import "github.com/belay-run/belay/contracts"

// advance does whatever has become possible. It follows every accepted input,
// and it is the only place where a run begins or a message reaches an agent.
func (d *draft) advance() {
	if d.Archived {
		d.putAway()
		return
	}
	if d.Redacting != nil {
		d.advanceRedaction()
		return
	}
	d.advanceRewind()
	defer d.evacuate()
	for _, t := range d.Threads {
		if t.Env == nil || t.closing() || t.quarantined() {
			d.dropUnprompted(t)
		}
		if !d.wakeUp(t) || t.closing() || t.quarantined() || d.stopOn(t) != nil || d.rewinds(t) {
			continue
		}
		if t.Run == nil {
			d.dispatchRun(t)
			continue
		}
		switch {
		case t.Run.Phase != Claimed || !t.Env.Ready:
		case t.Run.Message == "":
			d.emit(t, t.Run.ID, &contracts.RunContinued{Requests: t.toTell()})
		default:
			d.deliver(t, t.queued(t.Run.Message).Message, false)
		}
		if t.prompted() {
			d.steer(t)
		}
	}
}

// next returns the first message that neither the hold nor a usage limit keeps back.
func (t *Thread) next() *Queued {
	if q := t.unprompted(); q != nil { // The agent is at it already.
		return q
	}
	if t.resting() {
		return t.linedUp()
	}
	return find(t.Queue, func(q *Queued) bool { return q.Lane != "" || !t.Held })
}

// linedUp returns the first message that is to interrupt whatever the thread does.
func (t *Thread) linedUp() *Queued {
	return find(t.Queue, func(q *Queued) bool { return q.Lane == contracts.LaneSteer || q.Lane == contracts.LaneRestart })
}

func (d *draft) dispatchRun(t *Thread) {
	run, next := numbered(runPrefix, d.Runs+1), t.next()
	if urgent := t.linedUp(); urgent != nil && d.paused(t) {
		d.giveUpPause(t, "a new message took its place")
		next = urgent
	}
	switch {
	case t.continuable() && t.planApproved() && t.Env != nil:
		d.close(t, contracts.CloseRestart, "")
	case t.continuable():
		if t.planApproved() {
			d.configure(t, t.settings().With(&contracts.Choice{Plan: new(false)}), "the plan was approved")
		}
		d.emit(t, run, &contracts.RunDispatched{})
	// A turn that the agent has begun cannot wait for the answers that it is still owed.
	case next == nil || d.paused(t) && !next.Unprompted:
	// A Stop spares a person's run, and with it the environment. So that must hold
	// nothing which the child started for its parent.
	case t.Child != "" && next.Origin == contracts.OriginUser && t.Env != nil && !t.Personal:
		d.close(t, contracts.CloseRestart, "")
	// An agent takes its settings when it starts. Its subagents would die with it.
	case t.Env != nil && t.changedBy(next.Message):
		if len(d.natives(t)) == 0 {
			d.close(t, contracts.CloseRestart, "")
		}
	default:
		message := next.ID
		d.configure(t, t.settings().With(next.Choice), "")
		d.emit(t, run, &contracts.RunDispatched{Message: message})
		d.credit(message, run)
	}
}

// steer brings the messages that are lined up into the run, or ends it for them.
func (d *draft) steer(t *Thread) {
	for {
		switch next := t.linedUp(); {
		case next == nil:
			return
		case next.Lane == contracts.LaneSteer && t.steerable() && !t.changedBy(next.Message):
			if !t.Env.takes(next.Message) {
				return
			}
			d.deliver(t, next.Message, true)
		default:
			d.close(t, contracts.CloseRestart, "")
			return
		}
	}
}

// steerable reports whether t's agent takes a message in the middle of this run.
func (t *Thread) steerable() bool { return t.Env.CanSteer && !t.Run.Unprompted }

// takes reports whether m may join the messages that the node has yet to pass on.
// One commit may return them all, and a wake-up can come on top of a full queue.
func (e *Env) takes(m contracts.Message) bool {
	unread := 0
	for _, o := range e.Pending {
		if earlier := messageOf(o); earlier != nil {
			unread += sizeOf(*earlier)
		}
	}
	return unread == 0 || unread+sizeOf(m) <= contracts.MaxQueueBytes
}

func (d *draft) deliver(t *Thread, m contracts.Message, steer bool) {
	d.emit(t, t.Run.ID, &contracts.MessageDelivered{Message: m, Steer: steer})
	d.credit(m.ID, t.Run.ID)
}

// credit names the run in the receipt, if the command was about the message.
func (d *draft) credit(message, run string) {
	if d.receipt != nil && d.receipt.Message == message {
		d.receipt.Run = run
	}
}
