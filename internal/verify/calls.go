package verify

import (
	"maps"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
)

// work is what a run has, and a native child in place of a run.
type work struct {
	calls map[string]*call
}

type call struct {
	open bool
	// running is the agent's word that it is in progress.
	running bool
	result  contracts.ToolOutcome
	// gate is its latest request.
	gate *request
}

// call returns the record of an id, which a request may name before the call starts.
func (w *work) call(id string) *call {
	if w.calls == nil {
		w.calls = map[string]*call{}
	}
	if w.calls[id] == nil {
		w.calls[id] = new(call)
	}
	return w.calls[id]
}

func (j *Journal) enterOutput(e *contracts.Event, t *thread) {
	switch data := e.Data.(type) {
	case *contracts.AgentText, *contracts.AgentThought, *contracts.AgentPlan, *contracts.AgentNotice,
		*contracts.ModelWaiting:
		j.speaker(e, t)
	case *contracts.AgentUsage:
		// An agent can also spend between its runs, as on a title.
		if e.Run != "" || t.env == nil || t.env.lost {
			j.speaker(e, t)
		}
	case *contracts.ToolStarted:
		if w := j.speaker(e, t); w != nil {
			c := w.call(data.Call)
			if c.open || c.result != "" {
				j.fault(runEndsOnce, e, "starts call %q a second time", data.Call)
			}
			c.open, c.running = true, data.Running
		}
	case *contracts.ToolUpdated:
		if c := j.openCall(e, j.speaker(e, t), data.Call); c != nil {
			c.running = data.Running
		}
	case *contracts.ToolEnded:
		j.endCall(e, t, data)
	}
}

// speaker returns the work that an agent's output belongs to, or nil.
func (j *Journal) speaker(e *contracts.Event, t *thread) *work {
	w, env := j.workOf(e, t)
	if env != nil && (env.lost || env.released) {
		j.fault(stoppedMeansStopped, e, "comes from environment %d, which is no longer in use", env.epoch)
	}
	return w
}

func (j *Journal) workOf(e *contracts.Event, t *thread) (*work, *environment) {
	if e.Run != "" || t.kind != contracts.ChildNative {
		if r := j.underWay(e, t); r != nil {
			return &r.work, r.env
		}
		return nil, nil
	}
	if !t.atWork {
		j.fault(runEndsOnce, e, "comes after the child's end")
		return nil, nil
	}
	return &t.work, t.host
}

func (j *Journal) openCall(e *contracts.Event, w *work, id string) *call {
	if w == nil {
		return nil
	}
	switch c := w.call(id); {
	case c.open:
		return c
	case c.result != "":
		j.fault(runEndsOnce, e, "names call %q, which already has the result %s", id, c.result)
	default:
		j.fault(runEndsOnce, e, "names call %q, which never started", id)
	}
	return nil
}

func (j *Journal) endCall(e *contracts.Event, t *thread, data *contracts.ToolEnded) {
	// Belay itself closes the calls of a lost environment, so this need not be output.
	w, _ := j.workOf(e, t)
	c := j.openCall(e, w, data.Call)
	if c == nil {
		return
	}
	c.open, c.result = false, data.Outcome
	if c.gate == nil || data.Outcome != contracts.ToolCompleted && data.Outcome != contracts.ToolFailed {
		return
	}
	switch c.gate.outcome {
	case "", contracts.RequestDenied, contracts.RequestCancelled, contracts.RequestExpired:
		j.fault(runEndsOnce, e, "says that call %q ran without leave", data.Call)
	default:
	}
	c.gate.spent = true
}

// lostAtWork reports whether the call had begun, or was allowed to, and no one saw how it went.
func (c *call) lostAtWork() bool {
	if c.result != contracts.ToolUnknown {
		return false
	}
	if c.gate == nil {
		return c.running
	}
	return c.gate.outcome == contracts.RequestAllowed || c.gate.outcome == contracts.RequestAnswered
}

func (j *Journal) closeCalls(e *contracts.Event, w *work) {
	for _, id := range slices.Sorted(maps.Keys(w.calls)) {
		if c := w.calls[id]; c.open {
			c.open = false
			j.fault(runEndsOnce, e, "leaves call %q without a result", id)
		}
	}
}

type request struct {
	id     string
	thread *thread
	raised moment
	// work is the run or native child that waits for it, and nil after a pause.
	work *work
	// deadline is zero until it has been screened.
	deadline time.Time
	outcome  contracts.RequestOutcome
	// host is set if it is for one. Such a request is its thread's, and may outlast any run. wanted
	// is the last that waited for it, and parked is set from that one's pause until the next starts.
	host, parked bool
	wanted       *work
	// prefix is what its screening has offered.
	prefix string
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
			q.deadline, q.prefix = data.ExpiresAt, data.Prefix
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
	case *contracts.RunStarted:
		for _, q := range t.open {
			q.parked = false
		}
	case *contracts.RunContinued:
		for _, id := range data.Requests {
			j.usable(e, id)
		}
	}
}

func (j *Journal) raise(e *contracts.Event, t *thread, data *contracts.RequestRaised) {
	if j.requests[data.ID] != nil {
		j.fault(noRequestStranded, e, "uses the id %s again", data.ID)
		return
	}
	q := &request{id: data.ID, thread: t, raised: momentOf(e), host: data.Host != ""}
	j.requests[q.id], t.open = q, append(t.open, q)
	if q.host {
		j.connect(e, q, data.Wait)
		return
	}
	q.work = j.speaker(e, t)
	if q.work != nil && data.Call != "" {
		q.work.call(data.Call).gate = q
	}
}

// connect takes word of whether a run waits for a host. Only a live environment has connections.
func (j *Journal) connect(e *contracts.Event, q *request, wait uint64) {
	if env := q.thread.env; env == nil || env.lost || env.closing != "" {
		j.fault(stoppedMeansStopped, e, "asks for a host with no environment in use")
	}
	q.work = nil
	if wait == 0 {
		return
	}
	if r := j.underWay(e, q.thread); r != nil {
		q.work, q.wanted = &r.work, &r.work
	}
}

func (j *Journal) repeat(e *contracts.Event, t *thread, data *contracts.RequestRepeated) {
	if q := j.requests[data.Request]; q != nil && q.host {
		if j.openRequest(e, q.id) != nil {
			j.connect(e, q, data.Wait)
		}
		return
	}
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
	if g := data.Grant; g != nil && g.Prefix != "" && (q.prefix == "" || g.Decision != contracts.Allow) {
		j.fault(noRequestStranded, e, "remembers a prefix that %s did not offer", q.id)
	}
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
