package verify

import (
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
)

type request struct {
	id     string
	thread *thread
	raised moment
	// work is the run or native child that waits for it, and nil after a pause.
	work *work
	// deadline is zero until it has been screened.
	deadline time.Time
	outcome  contracts.RequestOutcome
	// spent is set once a call has run on the outcome, or that was dropped.
	spent bool
}

// native reports whether a subagent waits for it, and not one of its thread's runs.
func (q *request) native() bool { return q.work == &q.thread.work }

func (j *Journal) enterRequest(e *contracts.Event, t *thread) {
	switch data := e.Data.(type) {
	case *contracts.RequestRaised:
		j.raise(e, t, data)
	case *contracts.RequestPending:
		if q := j.openRequest(e, data.ID); q != nil {
			if !q.deadline.IsZero() {
				j.fault(noRequestStranded, e, "has %s screened twice", q.id)
			}
			q.deadline = data.ExpiresAt
		}
	case *contracts.RequestRepeated:
		j.repeat(e, t, data)
	case *contracts.RequestSettled:
		if q := j.openRequest(e, data.Request); q != nil {
			j.settle(e, q, data)
		}
	case *contracts.RequestDropped:
		if q := j.usable(e, data.Request); q != nil {
			q.spent = true
		}
	case *contracts.RunContinued:
		for _, id := range data.Requests {
			j.usable(e, id)
		}
	default:
	}
}

func (j *Journal) raise(e *contracts.Event, t *thread, data *contracts.RequestRaised) {
	if j.requests[data.ID] != nil {
		j.fault(noRequestStranded, e, "uses the id %s again", data.ID)
		return
	}
	q := &request{id: data.ID, thread: t, raised: momentOf(e), work: j.speaker(e, t)}
	j.requests[q.id], t.open = q, append(t.open, q)
	if q.work != nil && data.Call != "" {
		q.work.call(data.Call).gate = q
	}
}

func (j *Journal) repeat(e *contracts.Event, t *thread, data *contracts.RequestRepeated) {
	w, q := j.speaker(e, t), j.requests[data.Request]
	switch {
	case w == nil:
		return
	case data.Wait == 0: // It came during a teardown, and so gets no answer.
		q = new(request)
	case q == nil || q.outcome != "":
		q = j.usable(e, data.Request)
	case q.work != nil:
		j.fault(noRequestStranded, e, "names %s, which another call waits for", q.id)
	default:
		q.work = w
	}
	if data.Call != "" {
		w.call(data.Call).gate = q
	}
}

func (j *Journal) settle(e *contracts.Event, q *request, data *contracts.RequestSettled) {
	q.outcome, q.work = data.Outcome, nil
	q.thread.open = slices.DeleteFunc(q.thread.open, func(other *request) bool { return other == q })
	late := !q.deadline.IsZero() && !e.Time.Before(q.deadline)
	switch expired := data.Outcome == contracts.RequestExpired; {
	case expired && !late:
		j.fault(noRequestStranded, e, "expires %s before its deadline", q.id)
	case expired && data.By != "":
		j.fault(noRequestStranded, e, "credits %q with an expiry", data.By)
	case late && data.By != "":
		j.fault(noRequestStranded, e, "decides %s past its deadline", q.id)
	}
}

func (j *Journal) openRequest(e *contracts.Event, id string) *request {
	switch q := j.requests[id]; {
	case q == nil:
		j.fault(noRequestStranded, e, "names %q, which was never raised", id)
	case q.outcome != "":
		j.fault(noRequestStranded, e, "names %s, which is already settled as %s", id, q.outcome)
	default:
		return q
	}
	return nil
}

// usable returns a request whose outcome an agent may still act on, or nil.
func (j *Journal) usable(e *contracts.Event, id string) *request {
	switch q := j.requests[id]; {
	case q == nil || q.outcome == "" || q.outcome == contracts.RequestCancelled:
		j.fault(noRequestStranded, e, "counts on %s, which has no outcome", id)
	case q.spent:
		j.fault(noRequestStranded, e, "counts on %s, which is spent", id)
	default:
		return q
	}
	return nil
}
