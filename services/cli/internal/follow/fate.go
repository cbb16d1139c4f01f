package follow

import (
	"cmp"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/session"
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
	// unprompted is set for a turn that the agent began by itself, which no hold keeps back.
	unprompted bool
	// limited is the end of the message's run while it waits out a usage limit, and until the
	// message that continues it, which then takes its place, is with the agent.
	limited *contracts.RunEnded
	// resumesAt is set while the thread waits out a usage limit, whichever message met it.
	resumesAt time.Time
	// turn is the latest message that stands for a turn which the agent began by itself.
	turn string
	// stopping is set once a Stop has come during that wait.
	stopping bool
	// reason is why Belay itself has stopped or held the thread, if it has.
	reason string
	// end is set once the message's last run has ended.
	end *contracts.RunEnded
}

func fateFrom(before contracts.Thread) fate {
	f := fate{
		child: before.Child, left: leftoversOf(before), held: before.Held, resumesAt: before.ResumesAt,
		quarantined: before.Status == contracts.StatusQuarantined,
	}
	for _, q := range before.Queue {
		if q.Unprompted {
			f.turn = q.ID
		}
	}
	return f
}

// fateOfUnfinished follows whichever message a thread is in the middle of, if there is one.
func fateOfUnfinished(before contracts.Thread) (f fate, found bool) {
	f = fateFrom(before)
	f.run, f.delivered = cmp.Or(before.Run, before.LastRun), true
	limited := &contracts.RunEnded{Outcome: contracts.RunFailed, Cause: contracts.CauseUsageLimit, Error: before.Detail}
	continuation := slices.IndexFunc(before.Queue, func(q contracts.Queued) bool { return q.Continues != "" })
	switch {
	case !before.ResumesAt.IsZero():
		f.limited = limited
	case before.Run != "":
	case before.Status == contracts.StatusPaused,
		f.quarantined && before.LastOutcome == contracts.RunPaused && (len(f.left) > 0 || !before.Held): // A Stop ends a pause, and holds.
		f.paused = true
	case continuation >= 0:
		f.limited = limited
		f.continueWith(before.Queue[continuation].ID, before.Queue[continuation].Lane)
	default:
		f.run, f.end = "", &contracts.RunEnded{Outcome: contracts.RunCompleted}
	}
	return f, f.end == nil
}

// resting reports whether the message's run has met a usage limit, and nothing continues it yet.
func (f *fate) resting() bool { return f.limited != nil && f.delivered }

// isIn reports whether the message is with the agent, in that run.
func (f *fate) isIn(run string) bool { return f.delivered && f.run == run }

func (f *fate) continueWith(message string, lane contracts.Lane) {
	f.message, f.lane, f.run, f.delivered = message, lane, "", false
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
	return f.quarantined && !f.delivered || f.run == "" && f.held && f.lane == "" && !f.unprompted
}

func (f *fate) apply(e contracts.Event) {
	f.left.see(e)
	waited := !f.resumesAt.IsZero()
	if f.applyLimit(e); f.end != nil {
		return
	}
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
			f.run, f.delivered, f.limited = e.Run, true, nil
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
		if e.Run == f.run && !f.resting() {
			f.ended(d, waited)
		}
	case *contracts.StopSettled:
		if f.paused && d.Outcome != contracts.StopNotRunning {
			f.end = &contracts.RunEnded{Outcome: contracts.RunStopped}
		}
	default:
	}
}

// applyLimit is the part of apply that concerns the wait after a usage limit.
func (f *fate) applyLimit(e contracts.Event) {
	switch d := e.Data.(type) {
	case *contracts.RunEnded:
		if !d.ResumesAt.IsZero() {
			f.resumesAt = d.ResumesAt
		}
	case *contracts.MessageQueued:
		if d.Unprompted {
			f.turn = d.ID
		}
		if d.Continues == "" {
			return
		}
		if f.resumesAt = (time.Time{}); f.resting() {
			f.continueWith(d.ID, d.Lane)
		}
	case *contracts.StopRequested:
		f.stopping = f.limited != nil && !d.Stale
	case *contracts.MessageRemoved:
		if f.stopping && d.ID == f.message {
			f.run, f.delivered = cmp.Or(f.run, d.Continues), true
			f.end = &contracts.RunEnded{Outcome: contracts.RunStopped}
		}
	case *contracts.RunDispatched:
		// The wait outlasts a turn that the agent begins by itself, and that turn's continuation.
		if d.Message != "" && d.Message != f.turn {
			f.endWait()
		}
	case *contracts.QueueHeld, *contracts.QueueResumed:
		f.endWait()
	default:
	}
}

// endWait ends the wait for a usage limit with no continuation, so the failure stands.
func (f *fate) endWait() {
	if f.resumesAt = (time.Time{}); !f.resting() {
		return
	}
	if f.end = f.limited; f.stopping {
		f.end = &contracts.RunEnded{Outcome: contracts.RunStopped}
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

// ended takes the end of the message's run. If the thread already waited for a usage
// limit, the continuation will be an earlier run's.
func (f *fate) ended(end *contracts.RunEnded, waited bool) {
	completed, paused := end.Outcome == contracts.RunCompleted, end.Outcome == contracts.RunPaused
	switch limited := !end.ResumesAt.IsZero(); {
	case !f.delivered && (completed || paused || limited || end.Outcome == contracts.RunRestarted):
		f.run = "" // The message came back unread, and a later run gets it.
	case limited && !waited:
		f.limited = end
	case paused, completed && len(f.left) > 0:
		f.paused = true
	default:
		f.end = end
	}
}

// verdict is the exit of a command that followed the message until it was over.
func verdict(t *session.Thread, f *fate) error {
	thread := t.Args()
	var verdict *exit.Failure
	switch {
	case f.removed:
		return exit.Fail(exit.Stopped, "removed", "message %s was removed from the queue", f.message)
	case f.end == nil && f.quarantined:
		waits := "message " + f.message + " is queued"
		if f.paused {
			waits = "run " + f.run + " has its answers"
		}
		return exit.Fail(exit.Held, "quarantined", "%s, but the thread is quarantined", waits).
			Try("%s says why. If its agent is surely dead, %s lifts that.", t.Suggest("show %s", thread), t.Suggest("recover %s", thread))
	case f.end == nil:
		verdict = exit.Fail(exit.Held, "held", "the queue is held, so message %s has not run%s", f.message, because(f.reason))
	case f.end.Outcome == contracts.RunCompleted:
		return nil
	case f.end.Outcome == contracts.RunRestarted:
		return exit.Fail(exit.Stopped, "restarted", "run %s was restarted by a later message", f.run).Try("%s follows it.", t.Suggest("watch %s", thread))
	case f.end.Outcome == contracts.RunStopped:
		verdict = exit.Fail(exit.Stopped, "stopped", "run %s was stopped%s", f.run, because(f.reason))
	case f.end == f.limited:
		verdict = exit.Fail(exit.RunFailed, "failed", "run %s met a usage limit, and a hold or another message has ended the wait for it", f.run)
		verdict.Cause = f.end.Cause
		return verdict.Try("%s tells what has happened since.", t.Suggest("show %s", thread))
	case f.end.Cause == contracts.CauseUnsupported, f.end.Cause == contracts.CauseBarred:
		verdict = exit.Fail(exit.Refused, string(f.end.Cause), "refused (%s): %s", f.end.Cause, f.end.Error)
		if verdict.Cause = f.end.Cause; f.end.Cause == contracts.CauseUnsupported {
			return verdict.Try("Give another --model, --effort or --plan.")
		}
	case f.end.Cause != "":
		verdict = exit.Fail(exit.RunFailed, string(f.end.Outcome), "run %s %s (%s): %s", f.run, f.end.Outcome, f.end.Cause, f.end.Error)
		verdict.Cause = f.end.Cause
	default:
		verdict = exit.Fail(exit.RunFailed, string(f.end.Outcome), "run %s %s: %s", f.run, f.end.Outcome, f.end.Error)
	}
	if f.delivered {
		return verdict
	}
	return verdict.Try("The message runs before your next one, or after %s. %s drops it.",
		t.Suggest("queue resume %s", thread), t.Suggest("queue remove %s %s", thread, f.message))
}

func because(reason string) string {
	if reason == "" {
		return ""
	}
	return ": " + reason
}
