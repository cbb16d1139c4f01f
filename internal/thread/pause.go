package thread

import (
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// pauseWhereDue gives back the process of each run that has waited long enough.
func (d *draft) pauseWhereDue() {
	for _, t := range d.Threads {
		if at := d.pauseAt(t); !at.IsZero() && !d.now.Before(at) {
			d.close(t, contracts.ClosePause, "")
		}
	}
}

// pauseIfImpatient comes before a report. After a sleep, the agent's word that it has
// given up on a request can beat the Tick that was to pause the run in time.
func (d *draft) pauseIfImpatient(t *Thread) {
	overdue := func(r Request) bool { return r.of(t) && r.PatienceMS > 0 && !d.now.Before(r.outOfPatience()) }
	if slices.ContainsFunc(d.Requests, overdue) && !d.pauseAt(t).IsZero() {
		d.close(t, contracts.ClosePause, "")
	}
}

func (r *Request) outOfPatience() time.Time { return r.Since.Add(millis(r.PatienceMS)) }

// pauseAt is when t's run pauses if nothing else happens, or zero for never.
func (f *Family) pauseAt(t *Thread) (at time.Time) {
	// A subagent would die with the process, and could not be continued.
	if !t.prompted() || t.closing() || len(f.natives(t)) > 0 {
		return at
	}
	heldBack := f.holdsBack(t)
	working := len(t.Run.Awaits) > 0 || slices.ContainsFunc(t.Run.Calls, func(c Call) bool { return c.working(heldBack) })
	for i := range f.Requests {
		r := &f.Requests[i]
		if !r.of(t) || r.Wait == 0 {
			continue
		}
		if r.PatienceMS > 0 {
			at = earliest(at, r.outOfPatience())
		}
		switch parks := r.Since.Add(r.ParkAfter); {
		case r.State != contracts.StatePending:
		case working:
			at = earliest(at, parks.Add(r.ClosureTimeout))
		default:
			at = earliest(at, parks)
		}
	}
	return at
}

// onlyWaits reports whether t's run has nothing under way but its requests. The loss of
// its process then costs no more than a pause does.
func (f *Family) onlyWaits(t *Thread) bool {
	if !t.gotPrompt() || t.closing() && !t.pausing() || len(t.Run.Awaits) > 0 || len(f.natives(t)) > 0 {
		return false
	}
	heldBack := t.Run.HeldBack || f.holdsBack(t)
	atWork := func(c Call) bool { return c.working(heldBack) && (c.Gate.Request == "" || !t.unsent(c.Gate.Request)) }
	waits := f.waitsForPeople(t) || t.pausing() && f.paused(t) || len(t.unsentOutcomes(false)) > 0
	return waits && !slices.ContainsFunc(t.Run.Calls, atWork)
}

// holdsBack reports whether the agent keeps its allowed calls from starting. One
// that batches approvals does so only until the last of them is answered.
func (f *Family) holdsBack(t *Thread) bool {
	return t.Env.Batches && slices.ContainsFunc(f.Requests, func(r Request) bool {
		return r.of(t) && r.Wait != 0 && r.Kind == contracts.KindApproval
	})
}

// working reports whether a call can be expected to finish without anyone's answer.
func (c Call) working(heldBack bool) bool {
	switch c.Gate.Result {
	case contracts.RequestAllowed:
		return !heldBack
	case contracts.RequestAnswered:
		return true
	default:
		return c.Running && c.Gate.Request == ""
	}
}

func (t *Thread) pausing() bool { return t.Env != nil && t.Env.Closing == contracts.ClosePause }

// unsentOutcomes have yet to be passed to the agent, or else to its native
// children. Cancellations do not count.
func (t *Thread) unsentOutcomes(native bool) (outcomes []wire.Outcome) {
	for _, o := range t.Env.Pending {
		if o.Reply != nil && o.Reply.Request != "" && o.Reply.Native == native && o.Reply.Result != contracts.RequestCancelled {
			outcomes = append(outcomes, o.Reply.Outcome)
		}
	}
	return outcomes
}

func (t *Thread) unsent(request string) bool {
	return slices.ContainsFunc(t.Env.Pending, func(o wire.Order) bool { return o.Reply != nil && o.Reply.Request == request })
}

// paused reports whether t has unfinished business from a pause. Until that is
// done, the queue waits.
func (f *Family) paused(t *Thread) bool {
	return len(t.Carried) > 0 || slices.ContainsFunc(f.Requests, func(r Request) bool { return r.of(t) && r.Wait == 0 })
}

// continuable reports whether there is news for the agent. An answer was
// accepted, so it goes through a hold, unless it is what the hold came from.
func (t *Thread) continuable() bool {
	return slices.ContainsFunc(t.Carried, func(c Carried) bool { return !c.Told && (!c.Stalled || !t.Held) })
}

// toTell picks the outcomes for a continuation's prompt, news first. News that
// does not fit starts another continuation.
func (t *Thread) toTell() (requests []string) {
	size := 0
	for _, told := range []bool{false, true} {
		for _, c := range t.Carried {
			if c.Told == told && size < contracts.MaxBody {
				requests, size = append(requests, c.Request), size+c.Size()
			}
		}
	}
	return requests
}

// earlier returns the request from before a pause that ask repeats, or "".
func (f *Family) earlier(t *Thread, ask contracts.Ask) string {
	if ask.Fingerprint == "" {
		return ""
	}
	if c := find(t.Carried, func(c *Carried) bool { return c.Kind == ask.Kind && c.Fingerprint == ask.Fingerprint }); c != nil {
		return c.Request
	}
	r := find(f.Requests, func(r *Request) bool {
		return r.of(t) && r.Wait == 0 && r.Run != t.Run.ID && r.Kind == ask.Kind && r.Fingerprint == ask.Fingerprint
	})
	if r == nil {
		return ""
	}
	return r.ID
}

// giveUpPause ends what is left from a pause, without a continuation.
func (d *draft) giveUpPause(t *Thread, why string) {
	d.cancelWhere(why, func(r Request) bool { return r.of(t) && r.Wait == 0 })
	d.dropWhere(t, why, func(Carried) bool { return true })
}

func (d *draft) dropWhere(t *Thread, why string, match func(Carried) bool) {
	for _, c := range slices.Clone(t.Carried) {
		if match(c) {
			d.emit(t, "", &contracts.RequestDropped{Request: c.Request, Reason: why})
		}
	}
}
