package cli

import (
	"cmp"

	"github.com/belay-run/belay/contracts"
)

// fate follows one message through a thread's events.
type fate struct {
	// child is whose message it is, or empty for the root.
	child, message string
	// accepted is the last event of the commit that queued the message.
	accepted uint64
	// run is the run that starts with the message, or that was given it. After a
	// pause it is the continuation, and paused is set until that has been dispatched.
	run    string
	paused bool
	left   leftovers
	// delivered is set while the message is out of the queue and with the agent.
	delivered         bool
	lane              contracts.Lane
	held, quarantined bool
	removed           bool
	// reason is why Belay itself has stopped or held the thread, if it has.
	reason string
	// end is set once the message's last run has ended.
	end *contracts.RunEnded
}

func fateFrom(before contracts.Thread) fate {
	return fate{child: before.Child, left: leftoversOf(before), held: before.Held, quarantined: before.Status == contracts.StatusQuarantined}
}

// see takes the next event, and reports whether there is nothing left to wait for.
func (f *fate) see(e contracts.Event) (over bool) {
	if e.Child == f.child && f.end == nil && !f.removed {
		f.apply(e)
	}
	return f.end != nil || f.removed || f.stuck() && e.Seq >= f.accepted
}

// stuck reports whether the message cannot run until a person acts.
func (f *fate) stuck() bool {
	return f.quarantined && !f.delivered || f.run == "" && f.held && f.lane == ""
}

func (f *fate) apply(e contracts.Event) {
	f.left.see(e)
	switch d := e.Data.(type) {
	case *contracts.MessageQueued:
		if d.ID == f.message {
			f.lane = d.Lane
		}
	case *contracts.MessageMoved:
		if d.ID == f.message {
			f.lane = d.Lane
		}
	case *contracts.RunDispatched:
		f.dispatched(e.Run, d.Message)
	case *contracts.MessageDelivered:
		if d.ID == f.message {
			f.run, f.delivered = e.Run, true
		}
	case *contracts.MessageReturned:
		if d.ID == f.message {
			f.lane, f.delivered = d.Lane, false
		}
	case *contracts.MessageRemoved:
		f.removed = d.ID == f.message
	case *contracts.QueueHeld:
		f.held, f.lane, f.reason = true, "", cmp.Or(d.Reason, f.reason)
	case *contracts.QueueResumed:
		f.held, f.reason = false, ""
	case *contracts.StopRequested:
		f.reason = cmp.Or(d.Reason, f.reason)
	case *contracts.ThreadQuarantined:
		f.quarantined = true
	case *contracts.ThreadRecovered:
		f.quarantined = false
	case *contracts.RunEnded:
		if e.Run == f.run {
			f.ended(d)
		}
	case *contracts.StopSettled:
		if f.paused && d.Outcome != contracts.StopNotRunning {
			f.end = &contracts.RunEnded{Outcome: contracts.RunStopped}
		}
	default:
	}
}

func (f *fate) dispatched(run, message string) {
	switch continues := message == ""; {
	case f.paused && continues:
		f.run, f.paused = run, false
	case f.paused:
		f.end = &contracts.RunEnded{Outcome: contracts.RunRestarted}
	case !continues && message == f.message:
		f.run = run
	}
}

func (f *fate) ended(end *contracts.RunEnded) {
	completed, paused := end.Outcome == contracts.RunCompleted, end.Outcome == contracts.RunPaused
	switch {
	case !f.delivered && (completed || paused || end.Outcome == contracts.RunRestarted):
		f.run = "" // The message came back unread, and a later run gets it.
	case paused, completed && len(f.left) > 0:
		f.paused = true
	default:
		f.end = end
	}
}

// verdict is the exit of a command that followed the message until it was over.
func (a *app) verdict(thread string, f *fate) error {
	thread = a.aimed(thread)
	var verdict *failure
	switch {
	case f.removed:
		return fail(exitStopped, "removed", "message %s was removed from the queue", f.message)
	case f.end == nil && f.quarantined:
		return fail(exitHeld, "quarantined", "message %s is queued, but the thread is quarantined", f.message).
			try("%s says why. If its agent is surely dead, %s lifts that.", a.belay("show %s", thread), a.belay("recover %s", thread))
	case f.end == nil:
		verdict = fail(exitHeld, "held", "the queue is held, so message %s has not run%s", f.message, because(f.reason))
	case f.end.Outcome == contracts.RunCompleted:
		return nil
	case f.end.Outcome == contracts.RunRestarted:
		return fail(exitStopped, "restarted", "run %s was restarted by a later message", f.run).try("%s follows it.", a.belay("watch %s", thread))
	case f.end.Outcome == contracts.RunStopped:
		verdict = fail(exitStopped, "stopped", "run %s was stopped%s", f.run, because(f.reason))
	default:
		verdict = fail(exitRunFailed, string(f.end.Outcome), "run %s %s: %s", f.run, f.end.Outcome, f.end.Error)
	}
	if f.delivered {
		return verdict
	}
	return verdict.try("The message runs before your next one, or after %s. %s drops it.",
		a.belay("queue resume %s", thread), a.belay("queue remove %s %s", thread, f.message))
}

func because(reason string) string {
	if reason == "" {
		return ""
	}
	return ": " + reason
}
