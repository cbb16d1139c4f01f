package thread

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// unfinished are the stop reasons that are no success, though the agent gives no error.
var unfinished = map[string]wire.Finished{
	"max_tokens":        {Cause: contracts.CauseCutOff, Error: "the reply was cut off at the model's limit on tokens: tell the agent to go on, or ask for less at once"},
	"max_turn_requests": {Cause: contracts.CauseCutOff, Error: "the agent ended its turn at its limit on steps, or because it was going in circles: look at its last calls, and tell it how to go on"},
	"cancelled":         {Cause: contracts.CauseCutOff, Error: "the agent cancelled its turn, though no one stopped it: tell it to go on"},
	"refusal":           {Cause: contracts.CauseRefused, Error: "the model refused to go on: put the task another way, or choose another model"},
}

// finish ends a run whose agent ended its turn. During a teardown the run stays
// open instead, until its processes are dead.
func (d *draft) finish(t *Thread, turn wire.Finished) {
	if t.closing() {
		return
	}
	end := contracts.RunEnded{Outcome: contracts.RunCompleted, StopReason: turn.StopReason}
	if reason := turn.StopReason; turn.Error == "" && reason != "" && reason != "end_turn" {
		turn = cmp.Or(unfinished[reason], wire.Finished{Error: fmt.Sprintf("the agent ended its turn with %q, which does not say that it was done: look at what it last said", reason)})
	}
	if turn.Error != "" {
		end.Outcome, end.Cause, end.Error = contracts.RunFailed, turn.Cause, turn.Error
	}
	if end.Cause == contracts.CauseUsageLimit {
		d.planResume(t, &end, turn.ResetAt)
	}
	d.endRun(t, end, contracts.ToolUnknown)
	// An agent reads its login and its settings when it starts.
	if end.Cause == contracts.CauseLogin || end.Cause == contracts.CauseUnsupported {
		d.close(t, contracts.CloseRestart, "")
	}
}

// endRun is the only way for a run to end. It first closes all that the run left
// open, giving calls without a result of their own the outcome fallback.
func (d *draft) endRun(t *Thread, end contracts.RunEnded, fallback contracts.ToolOutcome) {
	// A lost node may have passed on more than it ever reported.
	if t.prompted() && !t.quarantined() {
		for _, o := range slices.Clone(t.Env.Pending) {
			if m := messageOf(o); m != nil {
				d.giveBack(t, *m)
			}
		}
	}
	d.closeOpen(t.speaker(), "the run ended", fallback)
	if end.Outcome != contracts.RunPaused {
		d.dropUnused(t)
	}
	if changes := d.changes(t, t.Run.From); changes != (contracts.Changes{}) {
		if !t.claimed() { // One Stop may end such a run in every thread of the family.
			changes.Unsaved = contracts.Abridge(changes.Unsaved, contracts.MaxLabel)
		}
		end.Changes = &changes
	}
	end.Usage = t.usageOfRun()
	message := t.Run.Message
	if end.Cause == contracts.CauseUnsupported && message != "" {
		end.Error += "\n" + t.fateOfRefused()
	}
	d.emit(t, t.Run.ID, &end)
	if end.Cause == contracts.CauseUnsupported {
		d.refuseChoice(t, message)
	}
	if end.Outcome == contracts.RunFailed && end.ResumesAt.IsZero() || end.Outcome == contracts.RunAbandoned {
		d.hold(t)
	}
}

// dropUnused says which outcomes end with the run, so that none is accepted and
// then silently ignored.
func (d *draft) dropUnused(t *Thread) {
	d.dropWhere(t, "the agent did not make the call again", func(c Carried) bool {
		return c.Told && c.Result == contracts.RequestAllowed && c.Action.Plan == ""
	})
	if !t.prompted() {
		return
	}
	why := "the run ended before the agent got the answer"
	if t.quarantined() {
		why = "the node was lost, and the agent may not have got the answer"
	}
	for _, o := range t.unsentOutcomes(false) {
		d.emit(t, "", &contracts.RequestDropped{Request: o.Request, Reason: why})
	}
}

func (d *draft) closeOpen(s speaker, why string, fallback contracts.ToolOutcome) {
	d.cancelWhere(why, s.asks)
	for _, call := range slices.Clone(*s.calls(s.run)) {
		d.endCall(s, contracts.ToolEnded{Call: call.ID, Outcome: fallback}, true)
	}
}

func (d *draft) startCall(s speaker, started *contracts.ToolStarted) {
	open := 0
	for _, c := range d.natives(s.host) {
		open += len(c.Calls)
	}
	if s.host.Run != nil {
		open += len(s.host.Run.Calls)
	}
	switch {
	case s.call(s.run, started.Call) != nil:
	case open >= contracts.MaxOpenCalls:
		d.close(s.host, contracts.CloseFailure, fmt.Sprintf("the agent had more than %d tool calls open at once", contracts.MaxOpenCalls))
	default:
		d.emit(s.Thread, s.run, started)
	}
}

// endCall is the only way for a call to end. Late is set unless the agent gave
// the result before any cancel.
func (d *draft) endCall(s speaker, result contracts.ToolEnded, late bool) {
	d.cancelWhere("its call ended", func(r Request) bool { return s.asks(r) && r.Call == result.Call })
	if outcome := s.overrule(s.call(s.run, result.Call), late); outcome != "" {
		result = contracts.ToolEnded{Call: result.Call, Outcome: outcome}
	}
	d.emit(s.Thread, s.run, &result)
}

// overrule returns the outcome of a call that is known not to have run. Agents
// misreport those, so it outranks their word.
func (s speaker) overrule(c *Call, late bool) contracts.ToolOutcome {
	t := s.Thread
	cutOff := late && s.run != "" && t.pausing()
	switch c.Gate.Result {
	case contracts.RequestDenied:
		return contracts.ToolDenied
	case contracts.RequestAllowed, contracts.RequestAnswered:
		// A lost node may have passed on more than it ever reported.
		unheard := s.host.unsent(c.Gate.Request) && !s.host.quarantined()
		if unheard && (cutOff || c.Gate.Kind == contracts.KindApproval) || cutOff && !c.working(t.Run.HeldBack) {
			return contracts.ToolNotExecuted
		}
	case contracts.RequestCancelled:
		// Asking was the call's work, and that had begun.
		if c.Gate.Kind != contracts.KindApproval && late {
			return contracts.ToolInterrupted
		}
		return contracts.ToolNotExecuted
	default:
		if answer := t.carried(c.Gate.Request); answer != nil && answer.Result == contracts.RequestDenied {
			return contracts.ToolDenied
		}
		// A lost node may not have reported the start of a call that needed no answer.
		if c.Gate.Request != "" || cutOff && !c.Running && !s.host.quarantined() {
			return contracts.ToolNotExecuted
		}
	}
	return ""
}
