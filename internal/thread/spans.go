package thread

import (
	"iter"
	"time"

	"github.com/belay-run/belay/contracts"
)

// Cause places work in a trace: under the command that sent a message, or else under
// a run. Without a Traceparent it is in none. No decision depends on it.
type Cause struct {
	Traceparent  string
	Command, Run string
}

// Span is a stretch of time that an event ended. A message.delivered or a
// run.continued ends the start of a run.
type Span struct {
	Since time.Time
	End   contracts.Event
	// Run, and Call in it, are what the span is or belongs to. Cause is that of Run
	// or, if that is empty, of a native child.
	Run, Call string
	Cause     Cause
	Agent     string
	// Kind is that of a call or of a request.
	Kind string
}

// Spans returns those that a change to f ended.
func (f *Family) Spans(c Change) iter.Seq[Span] {
	return func(yield func(Span) bool) {
		if c.Deletes() { // Nothing was in progress.
			return
		}
		next := f.Apply(Change{Mark: c.Mark})
		for _, e := range c.Events {
			if span, ok := next.spanEndedBy(e); ok && !yield(span) {
				return
			}
			next.apply(e)
		}
	}
}

func (f *Family) spanEndedBy(e contracts.Event) (Span, bool) {
	t := f.thread(e.Child)
	s := Span{End: e, Run: e.Run}
	switch data := e.Data.(type) {
	case *contracts.MessageDelivered, *contracts.RunContinued:
		if t.prompted() { // It steers.
			return s, false
		}
		s.Since = t.Run.DispatchedAt
	case *contracts.RunEnded:
		s.Since = t.Run.DispatchedAt
	case *contracts.ToolEnded:
		call := t.call(e.Run, data.Call)
		s.Since, s.Call, s.Kind = call.Since, call.ID, call.Kind
	case *contracts.RequestSettled:
		r := f.request(data.Request)
		s.Since, s.Run, s.Call, s.Kind = r.RaisedAt, r.Run, r.Call, string(r.Kind)
	case *contracts.StopSettled:
		stop := find(f.Stops, func(s *Stop) bool { return s.ID == data.Stop })
		if stop == nil {
			return s, false
		}
		s.Since = stop.Since
		return s, true
	default:
		return s, false
	}
	if s.Agent, s.Cause = t.Setup.Agent, t.Cause; s.Run == "" {
		s.Cause = t.Spawn
	}
	return s, true
}

// applyCause is the part of apply that follows a trace from one thread to the next.
func (f *Family) applyCause(t *Thread, e contracts.Event) {
	switch data := e.Data.(type) {
	case *contracts.ChildCreated, *contracts.ChildResumed:
		t.Spawn = f.thread(t.Parent).beneath()
	case *contracts.RunDispatched:
		switch q := t.queued(data.Message); {
		case q == nil, q.Unprompted, q.Continues != "": // These go on with the run before, and have its cause.
		case q.Traceparent != "":
			t.Cause = Cause{Traceparent: q.Traceparent, Command: q.ID}
		case len(q.Results) > 0:
			t.Cause = f.thread(q.Results[0]).Spawn
		case q.Origin == contracts.OriginAgent:
			t.Cause = t.Spawn
		default:
			t.Cause = Cause{}
		}
	default:
	}
}

// beneath is the cause of what t's agent starts now.
func (t *Thread) beneath() Cause {
	switch {
	case t.Run == nil && t.native():
		return t.Spawn
	case t.Cause.Traceparent == "":
		return Cause{}
	case t.Run == nil:
		return Cause{Traceparent: t.Cause.Traceparent, Run: t.LastRun}
	}
	return Cause{Traceparent: t.Cause.Traceparent, Run: t.Run.ID}
}

// Quarantines counts the family's quarantined threads.
func (f *Family) Quarantines() (n int) {
	for _, t := range f.Threads {
		if t.quarantined() {
			n++
		}
	}
	return n
}
