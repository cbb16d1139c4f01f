package thread

import (
	"cmp"
	"strconv"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/wire"
)

// Input is something to decide: a Command, a Report, a Verdict, a Tick or a Restore.
//
//sumtype:decl
type Input interface{ input() }

// Command is a client's command, with what only the outside world can tell.
type Command struct {
	ID   string
	Verb contracts.Verb
	// Body is nil if it could not be read.
	Body contracts.Command
	// Objection refuses the command for a reason that the state cannot show,
	// such as an unknown agent.
	Objection *contracts.Refusal
	// Traceparent is kept with the message that the command brings.
	Traceparent string
	// Nodes is needed for a recover.
	Nodes Liveness
	// Forked is needed for a fork, unless the thread exists.
	Forked *contracts.ThreadCreated
	// Cramped is set while the store is nearly full. A refusal then leaves no trace.
	Cramped bool
	Drained Drained
}

// Report is a node's report.
type Report struct {
	// Node comes from the subject, which permissions can pin.
	Node string
	wire.Report
	// Cramped is set while the store has no room for new work.
	Cramped bool
	Drained Drained
}

// Verdict is the approval service's word on a request.
type Verdict wire.Verdict

// Tick lets time pass, and says which nodes are alive.
type Tick struct {
	Nodes     Liveness
	Retention Retention
	// Cramped is set while the store has no room for new work.
	Cramped bool
	Drained Drained
}

// Liveness maps each node that was looked up to its current incarnation, or to
// "" if its heartbeat has expired.
type Liveness map[string]string

// Drained are the nodes whose threads are to move, and have somewhere to go.
type Drained []string

func (Command) input() {}
func (Report) input()  {}
func (Verdict) input() {}
func (Tick) input()    {}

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
		d.tick(in)
		d.retain(in.Retention)
	case Restore:
		return f.restore(in, now)
	}
	d.actor = "" // What follows is the state's doing, and may concern anyone's message.
	if command, ok := in.(Command); ok {
		// What time brings is left to the Tick that is sure to come. An answer that
		// beats that Tick spares the agent its pause.
		d.endTasks()
		d.advance()
		d.settleStop(func(s *Stop) bool { return s.ID == command.ID })
		return d.decision()
	}
	d.fireSchedules()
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

func (d *draft) command(in Command) *contracts.Refusal {
	switch {
	case d.Deleted:
		return d.Absent()
	case in.Objection != nil:
		return in.Objection
	}
	head := in.Body.Head()
	d.actor = head.Actor
	d.receipt = &contracts.Receipt{ID: in.ID, Status: contracts.Accepted}

	if c, ok := in.Body.(*contracts.Fork); ok {
		return d.fork(in, c)
	}
	if no := cmp.Or(d.create(in.Body), d.whileArchived(in.Body)); no != nil {
		return no
	}
	t := d.thread(head.Child)
	if t == nil {
		return d.noChild(head.Child)
	}

	switch c := in.Body.(type) {
	case *contracts.Send:
		return d.send(t, in, c)
	case *contracts.Promote:
		return d.promote(t, c)
	case *contracts.Edit:
		return d.edit(t, c)
	case *contracts.Move:
		return d.reorder(t, c)
	case *contracts.Remove:
		return d.remove(t, c)
	case *contracts.Resume:
		d.releaseHold(t)
		return nil
	case *contracts.Stop:
		return d.stop(t, in.ID, c)
	case *contracts.Answer:
		return d.answer(c)
	case *contracts.Schedule:
		return d.schedule(t, in.ID, c)
	case *contracts.Unschedule:
		return d.unschedule(c)
	case *contracts.Recover:
		return d.recover(t, in.Nodes)
	case *contracts.Archive:
		return d.archive()
	case *contracts.Unarchive:
		d.unarchive()
		return nil
	case *contracts.Delete:
		return d.delete("")
	}
	return contracts.Refuse(contracts.CodeUnsupported, "this release cannot %s", in.Verb)
}

// Missing is the refusal for a thread that does not exist.
func Missing(ref contracts.Ref) *contracts.Refusal {
	return contracts.Refuse(contracts.CodeNotFound,
		"project %s has no thread %s: check the name, or create it by sending a message", ref.Project, ref.Thread)
}

func (f *Family) noChild(child string) *contracts.Refusal {
	return contracts.Refuse(contracts.CodeNotFound, "thread %s has no child %q: get the thread to see its children", f.Ref.Thread, child)
}

// The prefixes of the ids that a family counts out.
const (
	runPrefix     = "r"
	requestPrefix = "q"
)

func numbered(prefix string, n uint64) string { return prefix + strconv.FormatUint(n, 10) }

// issued reports whether id is among the first count ids with the prefix.
func issued(id, prefix string, count uint64) bool {
	n := numberOf(id, prefix)
	return n >= 1 && n <= count && id == numbered(prefix, n)
}

func numberOf(id, prefix string) uint64 {
	n, _ := strconv.ParseUint(id[min(len(id), len(prefix)):], 10, 64)
	return n
}
