package verify

import (
	"maps"
	"slices"

	"github.com/belay-run/belay/contracts"
)

type run struct {
	id string
	// message is empty for a continuation.
	message string
	// env is nil until a node has claimed the run.
	env *environment
	// prompted is set once the agent has been given its input.
	prompted bool
	// stopped is set once a Stop covers it.
	stopped bool
	work
}

func (j *Journal) enterRun(e *contracts.Event, t *thread) {
	switch data := e.Data.(type) {
	case *contracts.RunDispatched:
		j.dispatch(e, t, data)
	case *contracts.RunStarted:
		j.requireWayIn(e, t)
		switch r := j.current(e, t); {
		case r == nil:
		case r.env != nil:
			j.fault(deliveredOnce, e, "starts run %s a second time", r.id)
		default:
			r.env = j.occupy(e, t, data)
		}
	case *contracts.RunContinued:
		j.prompt(e, t)
	case *contracts.RunEnded:
		if r := j.current(e, t); r != nil {
			j.endRun(e, t, r, data)
			t.parked = t.parked && data.Outcome != contracts.RunCompleted
		}
	default:
	}
}

func (j *Journal) dispatch(e *contracts.Event, t *thread, data *contracts.RunDispatched) {
	j.requireWayIn(e, t)
	if j.runs[e.Run] {
		j.fault(runEndsOnce, e, "uses the id %s again", e.Run)
	}
	if t.run != nil {
		j.fault(runEndsOnce, e, "comes before the end of run %s", t.run.id)
	}
	// A continuation goes through a hold, and is for whoever the paused run was for.
	if data.Message != "" {
		m := j.find(e, t, data.Message, queued)
		t.personal, t.parked = m != nil && (m.personal || m.goesOn && t.personal), false
		if t.rest.run != "" && !t.ahead[data.Message] {
			j.fault(deliveredOnce, e, "starts %q while the thread waits out a usage limit", data.Message)
		}
		if t.held && !t.ahead[data.Message] {
			j.fault(stoppedMeansStopped, e, "starts %q past the hold", data.Message)
		}
		delete(t.ahead, data.Message)
	}
	j.runs[e.Run] = true
	t.run, t.latest = &run{id: e.Run, message: data.Message}, e.Run
}

// prompt checks that the agent may be given input, and returns the run that gets it.
func (j *Journal) prompt(e *contracts.Event, t *thread) *run {
	j.requireWayIn(e, t)
	r := j.underWay(e, t)
	if r == nil {
		return nil
	}
	if r.env.closing != "" {
		j.fault(stoppedMeansStopped, e, "enters environment %d during its teardown", r.env.epoch)
	}
	r.prompted = true
	return r
}

func (j *Journal) endRun(e *contracts.Event, t *thread, r *run, end *contracts.RunEnded) {
	t.run = nil
	if m := j.messages[r.message]; m != nil {
		m.refused = end.Cause == contracts.CauseUnsupported
	}
	pausing := r.env != nil && r.env.pausing
	j.closeCalls(e, &r.work)
	for _, q := range t.open {
		if q.work != &r.work {
			continue
		}
		// Only a pause lets a request outlive the run that waits for it.
		if q.work = nil; !pausing {
			j.fault(noRequestStranded, e, "leaves request %s open", q.id)
		}
	}
	switch end.Outcome {
	case contracts.RunCompleted:
		if !r.prompted {
			j.fault(deliveredOnce, e, "completes run %s, whose agent was told nothing", r.id)
		}
	case contracts.RunPaused:
		if !pausing {
			j.fault(runEndsOnce, e, "is a pause without a teardown")
		} else if r.env.lost && slices.ContainsFunc(slices.Collect(maps.Values(r.calls)), (*call).lostAtWork) {
			j.fault(runEndsOnce, e, "is a pause, though a call was at work on the lost node")
		}
	case contracts.RunStopped:
		if !r.stopped {
			j.fault(stoppedMeansStopped, e, "stops run %s, which no Stop covers", r.id)
		}
	case contracts.RunFailed, contracts.RunAbandoned:
		if end.ResumesAt.IsZero() {
			j.requireHold(e, t)
		}
	default:
	}
}

// current returns the run that an event names, or nil if that is over.
func (j *Journal) current(e *contracts.Event, t *thread) *run {
	switch {
	case t.run != nil && t.run.id == e.Run:
		return t.run
	case j.runs[e.Run]:
		j.fault(runEndsOnce, e, "comes after the end of run %s", e.Run)
	default:
		j.fault(runEndsOnce, e, "names the run %q, which was never dispatched", e.Run)
	}
	return nil
}

// underWay is current for an event that needs a node to have claimed the run.
func (j *Journal) underWay(e *contracts.Event, t *thread) *run {
	r := j.current(e, t)
	if r != nil && r.env == nil {
		j.fault(runEndsOnce, e, "comes before the start of run %s", r.id)
		return nil
	}
	return r
}

func (j *Journal) requireHold(e *contracts.Event, t *thread) {
	j.atCommitEnd(func() {
		if !t.held {
			j.fault(stoppedMeansStopped, e, "does not hold the queue")
		}
	})
}
