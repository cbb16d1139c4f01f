package verify

import (
	"maps"
	"slices"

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
	case *contracts.AgentText, *contracts.AgentThought, *contracts.AgentPlan, *contracts.AgentNotice, *contracts.ModelWaiting:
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
	default:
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

// lostAtWork reports whether the call had begun, or had leave to, and no one saw how it went.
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
