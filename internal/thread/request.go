package thread

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
)

// Request is an open request.
type Request struct {
	contracts.Request
	// Waiting has no Wait once the run has paused. Since is when it began.
	contracts.Waiting
	Since                     time.Time
	ParkAfter, ClosureTimeout time.Duration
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
		d.close(s.host, contracts.CloseFailure, fmt.Sprintf("the agent had more than %d requests open at once", contracts.MaxOpenRequests))
	}
	if !keep {
		d.cancelWhere("the agent is being torn down", func(r Request) bool { return r.ID == raised.ID })
	}
}

// unfinishedRequests counts those that a Stop of the family would have to close.
func (f *Family) unfinishedRequests() int {
	count := len(f.Requests)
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
		d.settleRequest(*r, contracts.RequestSettled{Outcome: outcomeOf(v.Decision), By: contracts.ByPolicy, Rule: v.Rule, Reason: v.Reason})
	default:
		d.emit(d.thread(r.Child), d.runOf(*r), &contracts.RequestPending{
			Ask: r.Ask, Rule: v.Rule, Reason: v.Reason, ExpiresAt: d.now.Add(v.ExpireAfter),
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
	settled := contracts.RequestSettled{Outcome: outcomeOf(c.Decision), By: cmp.Or(c.Actor, contracts.ByAnonymous), Reason: c.Reason, Value: c.Value}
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
		return contracts.Refuse(contracts.CodeInvalid, `request %s is an approval: give "decision", allow or deny, instead of a value`, r.ID)
	case !approval && (c.Decision == contracts.Allow || c.Remember != ""):
		return contracts.Refuse(contracts.CodeInvalid, `request %s is a %s: answer it with a "value", or deny it this once`, r.ID, r.Kind)
	case c.Remember != "" && r.Fingerprint == "":
		return contracts.Refuse(contracts.CodeUnsupported, "a part of request %s is unknown, so it cannot be remembered: answer it this once", r.ID)
	case c.Remember != "" && c.Decision == contracts.Allow && r.Plan != "":
		return contracts.Refuse(contracts.CodeUnsupported, "request %s is a plan, and each plan goes to people: allow it this once", r.ID)
	case c.Decision == contracts.Deny:
		return nil
	case r.State == contracts.StateRaised:
		return contracts.Refuse(contracts.CodeNotScreened,
			"request %s has not been screened yet, so it can only be denied: check that the approval service runs, and try again with a new id", r.ID)
	}
	if err := c.Value.Check(r.Schema); err != nil {
		return contracts.Refuse(contracts.CodeInvalid, "the value does not fit request %s: %v. It must match %s", r.ID, err, r.Schema)
	}
	return nil
}

func (d *draft) grant(r Request, c *contracts.Answer, by string) *contracts.Grant {
	const titleLength = 1 << 10
	return &contracts.Grant{
		ID: fmt.Sprintf("g%.6x", sha256.Sum256([]byte(d.Ref.String()+"."+r.ID))), Decision: c.Decision, Scope: c.Remember,
		Ref: d.Ref, Request: r.ID, Agent: r.Agent, ToolKind: r.ToolKind, Fingerprint: r.Fingerprint,
		Title: contracts.Abridge(cmp.Or(r.Command, r.Title), titleLength), By: by, GrantedAt: d.now,
	}
}

// expire settles the requests that are past their deadline, and reports whether there were any.
func (d *draft) expire() (expired bool) {
	for _, r := range slices.Clone(d.Requests) {
		if r.State == contracts.StatePending && !d.now.Before(r.ExpiresAt) {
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
		return contracts.Refuse(contracts.CodeAlreadySettled, "request %s was settled long ago: the thread's events say how", id)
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
