package thread

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/belay-run/belay/contracts"
)

func (d *draft) raise(t *Thread, raised contracts.RequestRaised) {
	if len(d.Requests) >= contracts.MaxOpenRequests {
		d.close(t, contracts.CloseFailure, fmt.Sprintf("the agent had more than %d requests open at once", contracts.MaxOpenRequests))
	}
	raised.ID = numbered(requestPrefix, d.Asks+1)
	d.emit(t, t.Run.ID, &raised)
	if t.closing() {
		d.cancelRequests(t, "the agent is being torn down")
	}
}

func (d *draft) verdict(v Verdict) {
	r := d.request(v.Request)
	if r == nil || r.State != contracts.StateRaised {
		return
	}
	if v.Decision == "" {
		d.emit(d.thread(r.Child), r.Run, &contracts.RequestPending{Ask: r.Ask, Rule: v.Rule})
		return
	}
	d.settle(*r, contracts.RequestSettled{Outcome: outcomeOf(v.Decision), By: contracts.ByPolicy, Rule: v.Rule, Reason: v.Reason})
}

func (d *draft) answer(c *contracts.Answer) *contracts.Refusal {
	r := d.request(c.Request)
	switch {
	case r == nil:
		return d.notOpen(c.Request)
	case c.Decision == contracts.Allow && r.State == contracts.StateRaised:
		return contracts.Refuse(contracts.CodeNotScreened,
			"request %s has not been screened yet, so it can only be denied: check that the approval service runs, and try again with a new id", r.ID)
	}
	d.receipt.Run = r.Run
	d.settle(*r, contracts.RequestSettled{Outcome: outcomeOf(c.Decision), By: cmp.Or(c.Actor, contracts.ByAnonymous), Reason: c.Reason})
	return nil
}

// notOpen tells a late answer what it missed.
func (f *Family) notOpen(id string) *contracts.Refusal {
	s := find(f.Settled, func(s *contracts.RequestSettled) bool { return s.Request == id })
	switch {
	case s != nil && s.By != "":
		return contracts.Refuse(contracts.CodeAlreadySettled, "request %s was already %s by %s", id, s.Outcome, s.By)
	case s != nil:
		return contracts.Refuse(contracts.CodeAlreadySettled, "request %s was %s: %s", id, s.Outcome, s.Reason)
	case issued(id, requestPrefix, f.Asks):
		return contracts.Refuse(contracts.CodeAlreadySettled, "request %s was settled long ago: the thread's events say how", id)
	}
	return contracts.Refuse(contracts.CodeNotFound, "the thread has no request %q: list the open ones to find its id", id)
}

func outcomeOf(decision contracts.Decision) contracts.RequestOutcome {
	if decision == contracts.Allow {
		return contracts.RequestAllowed
	}
	return contracts.RequestDenied
}

// settle is the only way for a request to close.
func (d *draft) settle(r Request, settled contracts.RequestSettled) {
	settled.Request = r.ID
	d.emit(d.thread(r.Child), r.Run, &settled)
}

func (d *draft) cancelRequests(t *Thread, why string) {
	d.cancelWhere(t, why, func(Request) bool { return true })
}

func (d *draft) cancelWhere(t *Thread, why string, match func(Request) bool) {
	for _, r := range slices.Clone(d.Requests) {
		if r.Child == t.Child && match(r) {
			d.settle(r, contracts.RequestSettled{Outcome: contracts.RequestCancelled, Reason: why})
		}
	}
}
