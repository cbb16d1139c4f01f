package thread

import (
	"cmp"
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// Input is something to decide: a Command, a Report, a Verdict, a Tick, a Redacted, a Restore or a Loss.
//
//sumtype:decl
type Input interface{ input() }

// Command is a client's command, with what dispatch has looked up for it.
type Command struct {
	ID string
	// NewID is set if the id was made up for this very attempt, so that no index can have it.
	NewID bool
	Verb  contracts.Verb
	// Body is nil if it could not be read.
	Body contracts.Command
	// Objection refuses the command for a reason that the state cannot show,
	// such as an unknown agent.
	Objection *contracts.Refusal
	// Traceparent is kept with the message that the command brings.
	Traceparent string
	// Forked is needed for a fork, unless the thread exists.
	Forked *contracts.ThreadCreated
	// Target is needed for a rewind. Its checkpoint has been read back.
	Target *contracts.RewindPoint
	// Selection is needed for a redact.
	Selection Selection
	// Early is set if the command is to be decided only while the thread does not exist.
	Early bool
}

// Report is a node's report.
type Report struct {
	// Node comes from the subject, which permissions can pin.
	Node string
	wire.Report
}

// Verdict is the approval service's word on a request.
type Verdict wire.Verdict

// Tick brings nothing but the World: time has passed, or a node has died or been drained.
type Tick struct{}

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

// Decide returns what an input causes.
func (f *Family) Decide(in Input, w World) Decision {
	w.Now = w.Now.UTC()
	// A sleep moves the deadlines before any input can find them passed. A Loss is about
	// this very state, and cannot follow another event.
	if _, loss := in.(Loss); !loss {
		if woken := f.wake(w); woken != nil {
			decision := woken.Family.decide(in, w)
			if decision.Receipt != nil && decision.Receipt.Seq == 0 { // Nothing is to be stored.
				return Decision{Next: f, Receipt: decision.Receipt}
			}
			decision.Events = append(woken.change.Events, decision.Events...)
			return decision
		}
	}
	return f.decide(in, w)
}

func (f *Family) decide(in Input, w World) Decision {
	var d *draft
	switch in := in.(type) {
	case Command:
		return f.decideCommand(in, w)
	case Restore:
		return f.restore(in, w)
	case Loss:
		return f.afterLoss(in, w)
	case Report:
		d = f.begin(w)
		d.report(in)
	case Verdict:
		d = f.begin(w)
		d.verdict(in)
	case Redacted:
		d = f.begin(w)
		d.endRedaction(in)
	case Tick:
		d = f.begin(w)
		d.finishDeletion()
		d.abandonLost()
		d.retain()
	}
	d.followUp()
	d.fireSchedules()
	d.goOnWhereDue()
	d.enforceLimits()
	d.stopForDeletion()
	d.endTasks()
	d.settleStops()
	d.pauseWhereDue()
	d.advance()
	return d.decision()
}

// decideCommand leaves what time brings to the Tick that is sure to come. So an answer
// that beats that Tick spares the agent its pause.
func (f *Family) decideCommand(in Command, w World) Decision {
	if first := f.Tombstone.Receipt; first != nil && first.ID == in.ID && in.Verb == contracts.VerbDelete {
		return Decision{Next: f, Receipt: new(*first)}
	}
	d := f.begin(w)
	if no := d.command(in); no != nil {
		return f.refuse(in, no, w)
	}
	if in.Verb == contracts.VerbDelete { // Its event ends the commit, and so has the seq of its receipt.
		return d.decision()
	}
	d.followUp()
	d.endTasks()
	d.advance()
	// A Stop that has nothing to wait for settles last, as clients look for its outcome
	// from the receipt's event on.
	d.settleStop(func(s *Stop) bool { return s.ID == in.ID })
	return d.decision()
}

// followUp ends the input's own part of a decision. The rest is the state's doing, and
// may concern anyone's message, so it has no actor.
func (d *draft) followUp() {
	d.actor = ""
	if d.Untold && d.Exists() {
		d.tellOfLoss()
	}
}

// refuse starts again from f, so that whatever a rule did before it found its
// reason to refuse is gone.
func (f *Family) refuse(in Command, no *contracts.Refusal, w World) Decision {
	// A flood of refusals must not fill the store's reserve, so they leave no trace. The
	// seq 0 tells the sender that the id may yet get another receipt, and so must the reason.
	if w.Store.Fill >= NearlyFull {
		if f.Exists() && in.Body != nil {
			no = w.Store.Refusal
		}
		return Decision{Next: f, Receipt: new(no.Receipt(in.ID))}
	}
	d := f.begin(w)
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
	world   World
	actor   string
	change  Change
	receipt *contracts.Receipt
	// justSaved is the owner of a workspace whose save this decision has ended, well or not.
	justSaved *Thread
	// staleRun is the run that the command's Stop has named too late, if it has.
	staleRun string
	// weight is the size of the first weighed events.
	weighed, weight int
}

func (f *Family) draft(w World) *draft { return &draft{Family: f.clone(), world: w} }

// begin starts a draft with the requests that are past their deadline, so that no input
// can meet one, however late the Tick is.
func (f *Family) begin(w World) *draft {
	d := f.draft(w)
	if d.expire() {
		d.advance()
	}
	return d
}

// emit adds an event of the thread t and, unless run is empty, of that run.
func (d *draft) emit(t *Thread, run string, data contracts.Payload) {
	e := contracts.Event{
		Seq: d.Seq + 1, Time: d.world.Now, Type: contracts.TypeOf(data),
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

// command applies the checks that all verbs share, and then the verb's own rule.
func (d *draft) command(in Command) *contracts.Refusal {
	switch {
	case d.Deleted:
		return d.Absent()
	case in.Objection != nil:
		return in.Objection
	case !d.world.Store.Admits(in.Verb):
		return d.world.Store.Refusal
	}
	// An answer that is sent to a dead process would count as one that it may have acted on.
	if in.Verb == contracts.VerbAnswer {
		d.pauseLost()
	}
	head := in.Body.Head()
	d.actor = head.Actor
	d.receipt = &contracts.Receipt{ID: in.ID, Status: contracts.Accepted}

	if c, ok := in.Body.(*contracts.Fork); ok {
		return d.fork(in, c)
	}
	if no := cmp.Or(d.create(in.Body), d.whileRetired(in.Verb)); no != nil {
		return no
	}
	t := d.thread(head.Child)
	if t == nil {
		return d.noChild(head.Child)
	}

	switch c := in.Body.(type) {
	case *contracts.Send:
		if no := d.erases(c.Attachments); no != nil {
			return no
		}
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
		d.resume(t)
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
		return d.recover(t)
	case *contracts.Archive:
		return d.archive(c)
	case *contracts.Save:
		return d.save(c)
	case *contracts.Rewind:
		return d.rewind(*in.Target)
	case *contracts.Unarchive:
		d.unarchive()
		return nil
	case *contracts.Delete:
		return d.delete(in.ID, c)
	case *contracts.Redact:
		return d.redact(in.Selection)
	}
	return contracts.Refuse(contracts.CodeUnsupported, "this release cannot %s", in.Verb)
}

// whileRetired refuses the commands that could bring work to a family that is archived, or
// about to be deleted. A verb that is not listed counts as one of those.
func (f *Family) whileRetired(verb contracts.Verb) *contracts.Refusal {
	switch {
	case verb == contracts.VerbStop, verb == contracts.VerbRecover, verb == contracts.VerbDelete:
		return nil
	case f.Deleting != nil:
		return contracts.Refuse(contracts.CodeDeleted, "thread %s is being deleted: choose another name", f.Ref.Thread)
	case !f.Archived, verb == contracts.VerbArchive, verb == contracts.VerbUnarchive, verb == contracts.VerbRedact,
		verb == contracts.VerbRemove, verb == contracts.VerbSave:
		return nil
	}
	return contracts.Refuse(contracts.CodeArchived, "thread %s is archived: unarchive it first", f.Ref.Thread)
}

// Admits reports whether the store has room for a command.
func (s Store) Admits(verb contracts.Verb) bool {
	switch verb {
	// These end work, or free room.
	case contracts.VerbStop, contracts.VerbAnswer, contracts.VerbRecover, contracts.VerbRemove,
		contracts.VerbUnschedule, contracts.VerbDelete:
		return true
	// These bring new work.
	case contracts.VerbSend, contracts.VerbSchedule, contracts.VerbEdit, contracts.VerbFork, contracts.VerbRewind:
		return s.Fill < NearlyFull
	default:
		return s.Fill < Full
	}
}

// Missing is the refusal for a thread that does not exist.
func Missing(ref contracts.Ref) *contracts.Refusal {
	return contracts.Refuse(contracts.CodeNotFound,
		"project %s has no thread %s: check the name, or create it by sending a message", ref.Project, ref.Thread)
}

func (f *Family) noChild(child string) *contracts.Refusal {
	return contracts.Refuse(contracts.CodeNotFound,
		"thread %s has no child %q: get the thread to see its children", f.Ref.Thread, child)
}

// advance does whatever has become possible. It follows every accepted input,
// and it is the only place where a run begins or a message reaches an agent.
func (d *draft) advance() {
	if d.Archived {
		d.advanceArchive()
		return
	}
	if d.Redacting != nil {
		d.advanceRedaction()
		return
	}
	d.advanceRewind()
	defer d.advanceDrains()
	for _, t := range d.Threads {
		if t.Env == nil || t.closing() || t.quarantined() {
			d.dropUnprompted(t)
		}
		queueIsCurrent := d.wakeUp(t)
		if !queueIsCurrent || t.closing() || t.quarantined() || d.stopOn(t) != nil || d.rewinds(t) || d.Deleting != nil {
			continue
		}
		if t.Run == nil {
			d.dispatchRun(t)
			continue
		}
		switch {
		case t.Run.Phase != Claimed || !t.Env.Ready:
		case t.Run.Message == "":
			d.emit(t, t.Run.ID, &contracts.RunContinued{Requests: t.toTell()})
		default:
			d.deliver(t, t.queued(t.Run.Message).Message, false)
		}
		if t.prompted() {
			d.steer(t)
		}
	}
}

// fullCommit leaves room in a message for the largest step that may begin below it.
const fullCommit = 256 << 10

// full reports whether what can wait must be left to a Tick. One input can set off
// something in every thread of a family, and a commit must fit in a message.
func (d *draft) full() bool {
	for ; d.weighed < len(d.change.Events) && d.weight <= fullCommit; d.weighed++ {
		// The journal meets the same error, and reports it.
		body, _ := contracts.MessagePack.Marshal(d.change.Events[d.weighed])
		d.weight += len(body)
	}
	return d.weight > fullCommit
}

// behind reports whether the last decision left something that a Tick would do at once.
func (f *Family) behind() bool {
	if slices.ContainsFunc(f.Stops, Stop.decided) || f.Deleting != nil && f.stopped() {
		return true
	}
	overspent := f.overspent() != ""
	return slices.ContainsFunc(f.Threads, func(t *Thread) bool {
		return f.taskOutcome(t) != "" || f.answerable(t) != nil || overspent && f.stoppable(t) || f.delaysDeletion(t)
	})
}
