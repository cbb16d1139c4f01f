package thread

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// Request is an open request.
type Request struct {
	contracts.Request
	// Waiting has no Wait once the run has paused. Since is when it began.
	contracts.Waiting
	Since                     time.Time
	ParkAfter, ClosureTimeout time.Duration
	// Walled is set if it came from a whole sandbox.
	Walled bool
	// These are for a host. Wanted is the last run that waited for it, and Early is set if
	// that was paused before its prompt.
	Wanted string
	Early  bool
}

// of reports whether one of t's runs asked r. A native child asks without one.
func (r *Request) of(t *Thread) bool { return r.Child == t.Child && r.Run != "" }

func (f *Family) request(id string) *Request {
	return find(f.Requests, func(r *Request) bool { return r.ID == id })
}

// raise takes something that the agent asks. After a pause, it may have asked it before.
func (d *draft) raise(s speaker, raised contracts.RequestRaised) {
	// A pause keeps what its run asked before the cancel. No other teardown keeps anything.
	keep := raised.Wait != 0 && (!s.host.closing() || s.host.pausing() && s.run != "")
	if s.host.closing() {
		raised.Waiting = contracts.Waiting{}
	}
	if s.run != "" {
		if earlier := d.earlier(s.Thread, raised.Ask); earlier != "" {
			d.emit(s.Thread, s.run, &contracts.RequestRepeated{Request: earlier, Call: raised.Call, Waiting: raised.Waiting})
			return
		}
	}
	raised.ID = numbered(requestPrefix, d.Asks+1)
	d.emit(s.Thread, s.run, &raised)
	if d.unfinishedRequests() > contracts.MaxOpenRequests {
		keep = false
		d.close(s.host, contracts.CloseFailure,
			fmt.Sprintf("the agent had more than %d requests open at once", contracts.MaxOpenRequests))
	}
	if !keep {
		d.cancelWhere("the agent is being torn down", func(r Request) bool { return r.ID == raised.ID })
	}
}

// unfinishedRequests counts those that a Stop of the family would have to close. Hosts have
// a bound of their own.
func (f *Family) unfinishedRequests() (count int) {
	for _, r := range f.Requests {
		if !r.forHost() {
			count++
		}
	}
	for _, t := range f.Threads {
		count += len(t.Carried)
	}
	return count
}

func (d *draft) verdict(v Verdict) {
	r := d.request(v.Request)
	switch {
	case r == nil || r.State != contracts.StateRaised:
	// Only a value can answer a question or a tool, so policy cannot allow one.
	case v.Decision == contracts.Deny, v.Decision == contracts.Allow && r.Kind == contracts.KindApproval:
		d.settleRequest(*r, contracts.RequestSettled{
			Outcome: outcomeOf(v.Decision), By: contracts.ByPolicy, Rule: v.Rule, Reason: v.Reason,
		})
	default:
		if len(v.Prefix) > contracts.MaxLabel || r.Command == "" || r.Fingerprint == "" {
			v.Prefix = ""
		}
		d.emit(d.thread(r.Child), d.runOf(*r), &contracts.RequestPending{
			Ask: r.Ask, Rule: v.Rule, Reason: v.Reason, Prefix: v.Prefix, ExpiresAt: d.world.Now.Add(v.ExpireAfter),
			ParkAfterMS: v.ParkAfter.Milliseconds(), ClosureTimeoutMS: v.ClosureTimeout.Milliseconds(),
		})
	}
}

func (d *draft) answer(c *contracts.Answer) *contracts.Refusal {
	r := d.request(c.Request)
	if r == nil {
		return d.notOpen(c.Request)
	}
	if no := r.takes(c); no != nil {
		return no
	}
	settled := contracts.RequestSettled{
		Outcome: outcomeOf(c.Decision), By: cmp.Or(c.Actor, contracts.ByAnonymous), Reason: c.Reason, Value: c.Value,
	}
	if c.Remember != "" {
		settled.Grant = d.grant(*r, c, settled.By)
	}
	d.receipt.Run = d.runOf(*r)
	d.settleRequest(*r, settled)
	return nil
}

// takes refuses an answer that does not fit the request.
func (r *Request) takes(c *contracts.Answer) *contracts.Refusal {
	approval := r.Kind == contracts.KindApproval
	switch {
	case approval && c.Value != "":
		return contracts.Refuse(contracts.CodeInvalid,
			`request %s is an approval: give "decision", allow or deny, instead of a value`, r.ID)
	case !approval && (c.Decision == contracts.Allow || c.Remember != ""):
		return contracts.Refuse(contracts.CodeInvalid,
			`request %s is a %s: answer it with a "value", or deny it this once`, r.ID, r.Kind)
	case c.Remember != "" && r.Fingerprint == "":
		return contracts.Refuse(contracts.CodeUnsupported,
			"a part of request %s is unknown, so it cannot be remembered: answer it this once", r.ID)
	case c.Remember != "" && c.Decision == contracts.Allow && r.Plan != "":
		return contracts.Refuse(contracts.CodeUnsupported,
			"request %s is a plan, and each plan goes to people: allow it this once", r.ID)
	case c.Decision == contracts.Deny:
		return nil
	case r.State == contracts.StateRaised:
		return contracts.Refuse(contracts.CodeNotScreened,
			"request %s has not been screened yet, so it can only be denied: "+
				"check that the approval service runs, and try again with a new id", r.ID)
	case c.Prefix && r.Prefix == "":
		return contracts.Refuse(contracts.CodeUnsupported,
			`request %s has no prefix that could be allowed: leave "prefix" out, to remember this very call`, r.ID)
	}
	if err := c.Value.Check(r.Schema); err != nil {
		return contracts.Refuse(contracts.CodeInvalid,
			"the value does not fit request %s: %v. It must match %s", r.ID, err, r.Schema)
	}
	return nil
}

func (d *draft) grant(r Request, c *contracts.Answer, by string) *contracts.Grant {
	const titleLength = 1 << 10
	g := &contracts.Grant{
		ID: fmt.Sprintf("g%.6x", sha256.Sum256([]byte(d.Ref.String()+"."+r.ID))), Decision: c.Decision, Scope: c.Remember,
		Ref: d.Ref, Request: r.ID, Agent: r.Agent, ToolKind: r.ToolKind, Host: r.Host, Fingerprint: r.Fingerprint,
		Title: contracts.Abridge(cmp.Or(r.Command, r.Title), titleLength), By: by, GrantedAt: d.world.Now,
	}
	if c.Prefix {
		g.Prefix, g.Fingerprint, g.Title = r.Prefix, wire.PrefixFingerprint(r.Prefix), r.Prefix+" …"
	}
	return g
}

// expire settles the requests that are past their deadline, and reports whether there were any.
func (d *draft) expire() (expired bool) {
	for _, r := range slices.Clone(d.Requests) {
		if r.State == contracts.StatePending && !d.world.Now.Before(r.ExpiresAt) {
			d.settleRequest(r, contracts.RequestSettled{Outcome: contracts.RequestExpired, Reason: "no one answered in time"})
			expired = true
		}
	}
	return expired
}

// notOpen tells a late answer what it missed.
func (f *Family) notOpen(id string) *contracts.Refusal {
	s := find(f.Settled, func(s *contracts.RequestSettled) bool { return s.Request == id })
	switch {
	case s != nil && s.By != "":
		return contracts.Refuse(contracts.CodeAlreadySettled, "request %s was already %s by %s", id, s.Outcome, s.By)
	case s != nil:
		return contracts.Refuse(contracts.CodeAlreadySettled, "request %s is already %s: %s", id, s.Outcome, s.Reason)
	case givenOut(id, requestPrefix, f.Asks):
		return contracts.Refuse(contracts.CodeAlreadySettled,
			"request %s was settled long ago: the thread's events say how", id)
	}
	return contracts.Refuse(contracts.CodeNotFound, "the thread has no request %q: list the open ones to find its id", id)
}

func outcomeOf(decision contracts.Decision) contracts.RequestOutcome {
	switch decision {
	case contracts.Allow:
		return contracts.RequestAllowed
	case contracts.Deny:
		return contracts.RequestDenied
	}
	return contracts.RequestAnswered
}

// runOf is empty for a request that has outlived its run.
func (f *Family) runOf(r Request) string {
	if t := f.thread(r.Child); t.Run != nil && t.Run.ID == r.Run {
		return r.Run
	}
	return ""
}

// settleRequest is the only way for a request to close.
func (d *draft) settleRequest(r Request, settled contracts.RequestSettled) {
	settled.Request = r.ID
	d.emit(d.thread(r.Child), d.runOf(r), &settled)
}

// waitsForPeople reports whether t's process waits for a request, a subagent's too.
func (f *Family) waitsForPeople(t *Thread) bool { return slices.ContainsFunc(f.Requests, f.heldBy(t)) }

func (f *Family) heldBy(t *Thread) func(Request) bool {
	return func(r Request) bool { return r.Wait != 0 && f.hostOf(r) == t }
}

// diesWith leaves out the requests for hosts.
func (f *Family) diesWith(t *Thread) func(Request) bool {
	return func(r Request) bool { return !r.forHost() && f.heldBy(t)(r) }
}

func (d *draft) cancelWhere(why string, match func(Request) bool) {
	var matches []Request
	for _, r := range d.Requests {
		if match(r) {
			matches = append(matches, r)
		}
	}
	for _, r := range matches {
		d.settleRequest(r, contracts.RequestSettled{Outcome: contracts.RequestCancelled, Reason: why})
	}
}

// pauseWhereDue gives back the process of each run that has waited long enough.
func (d *draft) pauseWhereDue() {
	for _, t := range d.Threads {
		if at := d.pauseAt(t); !at.IsZero() && !d.world.Now.Before(at) {
			d.close(t, contracts.ClosePause, "")
		}
	}
}

// pauseIfImpatient comes before a report. After a sleep, the agent's word that it has
// given up on a request can beat the Tick that was to pause the run in time.
func (d *draft) pauseIfImpatient(t *Thread) {
	overdue := func(r Request) bool { return r.of(t) && r.PatienceMS > 0 && !d.world.Now.Before(r.outOfPatience()) }
	if slices.ContainsFunc(d.Requests, overdue) && !d.pauseAt(t).IsZero() {
		d.close(t, contracts.ClosePause, "")
	}
}

func (r *Request) outOfPatience() time.Time { return r.Since.Add(millis(r.PatienceMS)) }

// pauseAt is when t's run pauses if nothing else happens, or zero for never.
func (f *Family) pauseAt(t *Thread) (at time.Time) {
	// A subagent would die with the process, and could not be continued.
	if !t.claimed() || t.closing() || len(f.natives(t)) > 0 {
		return at
	}
	working := f.worksBesides(t)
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
		case r.forHost():
			at = earliest(at, t.pauseForHostAt(r, working))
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
	asks := slices.ContainsFunc(f.Requests, f.diesWith(t)) // An agent may well work on while a connection waits.
	waits := asks || t.pausing() && f.paused(t) || len(t.unsentOutcomes(false)) > 0
	return waits && !slices.ContainsFunc(t.Run.Calls, atWork)
}

// holdsBack reports whether the agent keeps its allowed calls from starting. One
// that batches approvals does so only until the last of them is answered.
func (f *Family) holdsBack(t *Thread) bool {
	return t.Env.Batches && slices.ContainsFunc(f.Requests, func(r Request) bool {
		return r.of(t) && r.Wait != 0 && r.Kind == contracts.KindApproval && !r.forHost()
	})
}

// working reports whether a call can be expected to finish without anyone's answer.
func (c Call) working(heldBack bool) bool {
	switch c.Gate.Result {
	case contracts.RequestAllowed:
		return !heldBack || c.Running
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
		if r := o.Reply; r != nil && r.Request != "" && r.Native == native && r.Result != contracts.RequestCancelled {
			outcomes = append(outcomes, o.Reply.Outcome)
		}
	}
	return outcomes
}

func (t *Thread) unsent(request string) bool {
	return slices.ContainsFunc(t.Env.Pending, func(o wire.Order) bool {
		return o.Reply != nil && o.Reply.Request == request
	})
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
	c := find(t.Carried, func(c *Carried) bool { return c.Kind == ask.Kind && c.Fingerprint == ask.Fingerprint })
	if c != nil {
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

const (
	// keptOutcomes bounds Family.Settled.
	keptOutcomes = 64
	// repeatGrace is the least that a repeated request waits. The agent may be
	// about to ask for more, and a verdict that missed the run would start another.
	repeatGrace = time.Second
)

func (f *Family) onRaised(t *Thread, e contracts.Event, data *contracts.RequestRaised) {
	f.Asks++
	r := Request{Waiting: data.Waiting, Since: e.Time, Request: contracts.Request{
		Ask: data.Ask, State: contracts.StateRaised, RaisedAt: e.Time,
		Thread: f.Ref.Thread, Child: t.Child, Run: e.Run, Agent: t.Setup.Agent,
	}}
	r.Walled = f.hostOf(r).walled()
	if r.forHost() {
		r.onAwaited(e, data.Waiting)
	}
	f.Requests = append(f.Requests, r)
	t.gate(e.Run, data.Call, r.outcome())
}

func (r *Request) onScreened(data *contracts.RequestPending) {
	r.State, r.ExpiresAt, r.Prefix = contracts.StatePending, data.ExpiresAt, data.Prefix
	r.ParkAfter, r.ClosureTimeout = millis(data.ParkAfterMS), millis(data.ClosureTimeoutMS)
}

func (f *Family) onRepeated(t *Thread, e contracts.Event, data *contracts.RequestRepeated) {
	switch r := f.request(data.Request); {
	case r != nil && r.forHost():
		r.onAwaited(e, data.Waiting)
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

func (f *Family) onSettled(t *Thread, e contracts.Event, data *contracts.RequestSettled) {
	r := *f.request(data.Request)
	f.Requests = slices.DeleteFunc(f.Requests, func(open Request) bool { return open.ID == r.ID })
	kept := *data
	kept.Value = ""
	f.Settled = append(f.Settled[max(0, len(f.Settled)+1-keptOutcomes):], kept)

	outcome := r.outcome()
	outcome.Result, outcome.Reason, outcome.Value = data.Outcome, data.Reason, data.Value
	if r.forHost() {
		f.onHostSettled(t, e, r, data)
	}
	switch {
	case r.forHost() && (r.Wait != 0 || r.loose() || r.Early): // No agent was paused for it, so none is told.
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
		// Some agents call a call running before they ask. Only what they say after the answer counts.
		c.Gate, c.Running = outcome, false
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
	decided := gate.Result != "" && gate.Result != contracts.RequestCancelled
	if run != "" && t.pausing() && unused && decided && !t.unsent(gate.Request) {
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

func (t *Thread) onContinued(seq uint64, requests []string) {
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
