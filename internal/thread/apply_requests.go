package thread

import (
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

const (
	// keptOutcomes bounds Family.Settled.
	keptOutcomes = 64
	// repeatGrace is the least that a repeated request waits. The agent may be
	// about to ask for more, and a verdict that missed the run would start another.
	repeatGrace = time.Second
)

func (f *Family) raised(t *Thread, e contracts.Event, data *contracts.RequestRaised) {
	f.Asks++
	r := Request{Waiting: data.Waiting, Since: e.Time, Request: contracts.Request{
		Ask: data.Ask, State: contracts.StateRaised, RaisedAt: e.Time,
		Thread: f.Ref.Thread, Child: t.Child, Run: e.Run, Agent: t.Setup.Agent,
	}}
	f.Requests = append(f.Requests, r)
	t.gate(e.Run, data.Call, r.outcome())
}

func (r *Request) screened(data *contracts.RequestPending) {
	r.State, r.ExpiresAt = contracts.StatePending, data.ExpiresAt
	r.ParkAfter, r.ClosureTimeout = millis(data.ParkAfterMS), millis(data.ClosureTimeoutMS)
}

func (f *Family) repeated(t *Thread, e contracts.Event, data *contracts.RequestRepeated) {
	switch r := f.request(data.Request); {
	case data.Wait == 0: // It came during a teardown, too late to use anything.
		t.gate(e.Run, data.Call, wire.Outcome{Request: data.Request})
	case r != nil:
		r.Waiting, r.Call, r.Run = data.Waiting, data.Call, e.Run
		r.Since = e.Time.Add(max(0, repeatGrace-r.ParkAfter))
		t.gate(e.Run, data.Call, r.outcome())
	default:
		outcome := t.carried(data.Request).Outcome
		t.gate(e.Run, data.Call, outcome)
		t.reply(e.Seq, wire.Reply{Wait: data.Wait, Outcome: outcome})
		t.uncarry(data.Request)
	}
}

func (f *Family) settled(t *Thread, e contracts.Event, data *contracts.RequestSettled) {
	r := *f.request(data.Request)
	f.Requests = slices.DeleteFunc(f.Requests, func(open Request) bool { return open.ID == r.ID })
	kept := *data
	kept.Value = ""
	f.Settled = append(f.Settled[max(0, len(f.Settled)+1-keptOutcomes):], kept)

	outcome := r.outcome()
	outcome.Result, outcome.Reason, outcome.Value = data.Outcome, data.Reason, data.Value
	switch {
	case r.Wait != 0:
		t.gate(r.Run, r.Call, outcome)
		f.hostOf(r).reply(e.Seq, wire.Reply{Wait: r.Wait, Native: r.Run == "", Outcome: outcome})
	case data.Outcome != contracts.RequestCancelled:
		unattended := data.By == "" || data.By == contracts.ByPolicy
		t.Carried = append(t.Carried, Carried{Outcome: outcome, Stalled: t.Restored && unattended})
	}
}

// outcome keeps what the agent needs to recognise the call, and to make it again.
func (r Request) outcome() wire.Outcome {
	const reminder = 4 << 10
	action := r.Action
	if action.Size() > reminder {
		action = action.Abridge(reminder)
		action.Command, action.Cut = r.Command, r.Cut || r.Command == ""
	}
	return wire.Outcome{Request: r.ID, Kind: r.Kind, Fingerprint: r.Fingerprint, Action: action}
}

func (t *Thread) gate(run, call string, outcome wire.Outcome) {
	if c := t.call(run, call); c != nil {
		c.Gate = outcome
	}
}

func (t *Thread) reply(seq uint64, reply wire.Reply) {
	t.Env.Pending = append(t.Env.Pending, wire.Order{Seq: seq, Reply: &reply})
}

// detach lets t's requests outlive its process.
func (f *Family) detach(t *Thread) {
	for i := range f.Requests {
		if r := &f.Requests[i]; r.of(t) {
			r.Waiting = contracts.Waiting{}
		}
	}
}

func (t *Thread) carried(request string) *Carried {
	return find(t.Carried, func(c *Carried) bool { return c.Request == request })
}

func (t *Thread) uncarry(request string) {
	t.Carried = slices.DeleteFunc(t.Carried, func(c Carried) bool { return c.Request == request })
}

// carryUnused keeps an outcome that the agent was given, but that a pause left
// it no time to act on. It is no news to the agent, so it starts no continuation.
func (t *Thread) carryUnused(run string, end *contracts.ToolEnded) {
	gate := t.call(run, end.Call).Gate
	unused := end.Outcome == contracts.ToolNotExecuted || end.Outcome == contracts.ToolDenied
	if run != "" && t.pausing() && unused && gate.Result != "" && gate.Result != contracts.RequestCancelled && !t.unsent(gate.Request) {
		gate.Told = true
		t.Carried = append(t.Carried, Carried{Outcome: gate})
	}
}

// carryOver settles what is carried at the end of a run. What the agent was told
// outlives only a further pause. What it was not told, it still must be.
func (f *Family) carryOver(t *Thread, end contracts.RunOutcome) {
	if end == contracts.RunPaused {
		waits := slices.ContainsFunc(f.Requests, func(r Request) bool { return r.of(t) })
		for _, o := range t.unsentOutcomes(false) {
			o.Told = o.Told && waits // With no answer to come, nothing else would end the pause.
			t.Carried = append(t.Carried, Carried{Outcome: o})
		}
		return
	}
	t.Carried = slices.DeleteFunc(t.Carried, func(c Carried) bool { return c.Told })
	for i := range t.Carried {
		t.Carried[i].Stalled = end != contracts.RunCompleted
	}
}

func (t *Thread) continued(seq uint64, requests []string) {
	continuation := new(wire.Continuation)
	for _, id := range requests {
		continuation.Outcomes = append(continuation.Outcomes, t.carried(id).Outcome)
	}
	t.Run.Phase = Prompted
	t.Env.Pending = append(t.Env.Pending, wire.Order{Seq: seq, Continue: continuation})
}

func (t *Thread) tell(outcomes []wire.Outcome) {
	for _, o := range outcomes {
		if c := t.carried(o.Request); c != nil {
			c.Told = true
		}
	}
}
