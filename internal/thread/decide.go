package thread

import (
	"time"

	"github.com/belay-run/belay/contracts"
)

// Decision is what an input causes.
type Decision struct {
	Change
	// Next is the family once the change is committed.
	Next *Family
	// Receipt is set for a command.
	Receipt *contracts.Receipt
}

// Decide returns what in causes at the time now.
func (f *Family) Decide(in Input, now time.Time) Decision {
	d := f.draft(now)
	switch in := in.(type) {
	case Command:
		d.drained = in.Drained
		// An answer that is sent to a dead process would count as one that it may have acted on.
		if _, answers := in.Body.(*contracts.Answer); answers {
			d.pauseLost(in.Nodes)
		}
		if no := d.command(in); no != nil {
			return f.refuse(in, no, now)
		}
	case Report:
		d.cramped, d.drained = in.Cramped, in.Drained
		d.report(in)
	case Verdict:
		d.verdict(in)
	case Tick:
		d.cramped, d.drained = in.Cramped, in.Drained
		d.abandonLost(in)
		d.retain(in.Retention)
	case Redacted:
		d.drained = in.Drained
		d.endRedaction(in)
	case Restore:
		return f.restore(in, now)
	case Loss:
		return f.afterLoss(in, now)
	}
	d.actor = "" // What follows is the state's doing, and may concern anyone's message.
	if d.Untold && d.Exists() {
		d.tellOfLoss()
	}
	if command, ok := in.(Command); ok {
		// What time brings is left to the Tick that is sure to come. An answer that
		// beats that Tick spares the agent its pause.
		d.endTasks()
		d.advance()
		// Nothing may follow this: clients look for the outcome from the receipt's event on.
		d.settleStop(func(s *Stop) bool { return s.ID == command.ID })
		return d.decision()
	}
	d.fireSchedules()
	d.goOnWhereDue()
	d.enforceLimits()
	d.endTasks()
	d.settleStops()
	d.pauseWhereDue()
	d.advance()
	return d.decision()
}

// refuse starts again from f, so that whatever a rule did before it found its
// reason to refuse is gone.
func (f *Family) refuse(in Command, no *contracts.Refusal, now time.Time) Decision {
	d := f.draft(now)
	d.receipt = new(no.Receipt(in.ID))
	if in.Body != nil {
		d.actor = in.Body.Head().Actor
	}
	if f.Exists() {
		d.emit(f.Threads[0], "", &contracts.CommandRefused{ID: in.ID, Verb: in.Verb, Code: no.Code, Detail: no.Detail})
	}
	return d.decision()
}

// draft is a decision in the making. Its Family is a private copy to which each
// event is applied as it is emitted, so a rule sees what the rules before it did.
type draft struct {
	*Family
	now     time.Time
	actor   string
	change  Change
	receipt *contracts.Receipt
	cramped bool
	drained Drained
	// justSaved is the owner of a workspace whose save this decision has ended, well or not.
	justSaved *Thread
	// staleRun is the run that the command's Stop has named too late, if it has.
	staleRun string
	// weight is the size of the first weighed events.
	weighed, weight int
}

// draft starts with the requests that are past their deadline, so that no input
// can meet one, however late the Tick is.
func (f *Family) draft(now time.Time) *draft {
	d := &draft{Family: f.clone(), now: now.UTC()}
	if d.expire() {
		d.advance()
	}
	return d
}

// emit adds an event of the thread t and, unless run is empty, of that run.
func (d *draft) emit(t *Thread, run string, data contracts.Payload) {
	e := contracts.Event{
		Seq: d.Seq + 1, Time: d.now, Type: contracts.TypeOf(data),
		Child: t.Child, Run: run, Actor: d.actor, Data: data,
	}
	d.apply(e)
	d.change.Events = append(d.change.Events, e)
}

func (d *draft) decision() Decision {
	if d.receipt != nil {
		d.receipt.Seq = d.Seq
	}
	return Decision{Change: d.change, Next: d.Family, Receipt: d.receipt}
}
