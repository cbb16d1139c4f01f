package harness

import (
	"time"

	"github.com/belay-run/belay/contracts"
)

// request is what the ledger knows of one, besides its state.
type request struct {
	deadline time.Time
	outcome  contracts.RequestOutcome
	// spent is set once a call has run on the outcome, or it was dropped.
	spent bool
}

func (l *ledger) enterRequest(e contracts.Event) {
	switch data := e.Data.(type) {
	case *contracts.RequestRaised:
		l.move(e, "request "+data.ID, open, unknown)
		l.owners["request "+data.ID] = runOf(e)
		l.gates[callOf(e, data.Call)] = l.request(data.ID)
	case *contracts.RequestPending:
		l.move(e, "request "+data.ID, l.states["request "+data.ID], open, waiting)
		if !l.request(data.ID).deadline.IsZero() {
			l.fault(e, "has %s screened twice", data.ID)
		}
		l.request(data.ID).deadline = data.ExpiresAt
	case *contracts.RequestRepeated:
		l.repeat(e, data)
	case *contracts.RequestSettled:
		l.settle(e, data)
	case *contracts.RequestDropped:
		l.requireUsable(e, data.Request)
		l.request(data.Request).spent = true
	case *contracts.RunContinued:
		for _, id := range data.Requests {
			l.requireUsable(e, id)
		}
	case *contracts.ToolEnded:
		gate := l.gates[callOf(e, data.Call)]
		if gate == nil || data.Outcome != contracts.ToolCompleted && data.Outcome != contracts.ToolFailed {
			return
		}
		if gate.outcome != contracts.RequestAllowed && gate.outcome != contracts.RequestAnswered {
			l.fault(e, "says that %s ran without leave", data.Call)
		}
		gate.spent = true
	default:
	}
}

func (l *ledger) repeat(e contracts.Event, data *contracts.RequestRepeated) {
	name := "request " + data.Request
	switch {
	case data.Wait == 0: // It came during a teardown, and so gets no answer.
		l.gates[callOf(e, data.Call)] = new(request)
		return
	case l.states[name] == closed:
		l.requireUsable(e, data.Request)
	default:
		l.move(e, name, open, waiting)
		l.owners[name] = runOf(e)
	}
	l.gates[callOf(e, data.Call)] = l.request(data.Request)
}

func (l *ledger) settle(e contracts.Event, data *contracts.RequestSettled) {
	l.move(e, "request "+data.Request, closed, open, waiting)
	r := l.request(data.Request)
	r.outcome = data.Outcome
	overdue := !r.deadline.IsZero() && !e.Time.Before(r.deadline)
	switch expired := data.Outcome == contracts.RequestExpired; {
	case expired && !overdue:
		l.fault(e, "expires %s before its deadline", data.Request)
	case expired && data.By != "":
		l.fault(e, "credits %s with an expiry", data.By)
	case overdue && data.By != "":
		l.fault(e, "decides %s past its deadline", data.Request)
	}
}

func (l *ledger) requireUsable(e contracts.Event, id string) {
	switch r := l.request(id); {
	case r.outcome == "" || r.outcome == contracts.RequestCancelled:
		l.fault(e, "counts on %s, which has no outcome", id)
	case r.spent:
		l.fault(e, "counts on %s, which is spent", id)
	}
}

func (l *ledger) request(id string) *request {
	if l.requests[id] == nil {
		l.requests[id] = new(request)
	}
	return l.requests[id]
}
