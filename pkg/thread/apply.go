package thread

import (
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/wire"
)

// maxKind has room for any of ACP's kinds of call.
const maxKind = 16

// Change is what one commit does to a family.
type Change struct {
	// Mark applies before the events.
	Mark   *wire.Mark
	Events []contracts.Event
}

// Empty reports whether there is nothing to commit.
func (c Change) Empty() bool { return c.Mark == nil && len(c.Events) == 0 }

// Deletes reports whether the change ends in a tombstone. It then applies to any
// state, as the journal before it may be gone.
func (c Change) Deletes() bool {
	if len(c.Events) == 0 {
		return false
	}
	_, deletes := c.Events[len(c.Events)-1].Data.(*contracts.ThreadDeleted)
	return deletes
}

// Apply returns the family after a committed change.
func (f *Family) Apply(c Change) *Family {
	next := f.clone()
	if c.Deletes() {
		c = Change{Events: c.Events[len(c.Events)-1:]}
	}
	if c.Mark != nil {
		next.mark(*c.Mark)
	}
	for _, e := range c.Events {
		next.apply(e)
	}
	return next
}

func (f *Family) mark(m wire.Mark) {
	t := f.thread(m.Child)
	t.Env.Reports = m.Number
	for len(t.Env.Pending) > 0 && t.Env.Pending[0].Seq <= m.Done {
		if told := t.Env.Pending[0].Continue; told != nil {
			t.tell(told.Outcomes)
		}
		t.Env.Pending = t.Env.Pending[1:]
	}
}

func (f *Family) apply(e contracts.Event) {
	f.Seq, f.UpdatedAt = e.Seq, e.Time
	if created, ok := e.Data.(*contracts.ChildCreated); ok {
		f.childCreated(e.Child, created)
	}
	t := f.thread(e.Child)
	if t != nil {
		f.spend(t, e)
		f.applyKin(t, e)
		f.applyFiles(t, e)
		f.applyCause(t, e)
	}
	f.applyLifecycle(e)

	switch data := e.Data.(type) {
	case *contracts.ThreadCreated:
		f.CreatedAt = e.Time
		root := &Thread{Setup: data.Setup, Tools: data.Tools}
		if data.Fork != nil {
			root.Files.Checkpoint, root.Inherited = data.Fork.Checkpoint, data.Fork.Transcript
		}
		f.Threads = append(f.Threads, root)
	case *contracts.ThreadQuarantined:
		t.Env.Lost = data.Detail
		for i := range f.Stops {
			if s := &f.Stops[i]; slices.Contains(s.Epochs, data.Epoch) {
				s.Failure = data.Detail
			}
		}
	case *contracts.ThreadRecovered:
		// The agent is to hear what was lost, as part of its conversation.
		if t.Env = nil; data.Lost != "" && t.History > 0 {
			t.History = e.Seq
		}

	case *contracts.MessageQueued:
		t.enqueue(Queued{Message: data.Message, Lane: data.Lane}, "")
	case *contracts.MessageReturned:
		t.enqueue(Queued{Message: data.Message, Lane: data.Lane, Returned: true}, "")
		if data.ID == t.Run.Message {
			t.Run.Phase = Claimed
		}
		t.Env.Pending = slices.DeleteFunc(t.Env.Pending, func(o wire.Order) bool {
			m := messageOf(o)
			return m != nil && m.ID == data.ID
		})
	case *contracts.MessageMoved:
		t.dequeue(data.ID)
		t.enqueue(Queued{Message: data.Message, Lane: data.Lane}, data.Before)
	case *contracts.MessageEdited:
		t.queued(data.ID).Message = data.Message
	case *contracts.MessageRemoved:
		t.dequeue(data.ID)
	case *contracts.MessageDelivered:
		t.dequeue(data.ID)
		t.Run.Phase = Prompted
		order := wire.Order{Seq: e.Seq, Prompt: &data.Message}
		if data.Steer {
			order = wire.Order{Seq: e.Seq, Steer: &data.Message}
		}
		t.Env.Pending = append(t.Env.Pending, order)
	case *contracts.QueueHeld:
		t.Held = true
		for i := range t.Queue {
			t.Queue[i].Lane = ""
		}
	case *contracts.QueueResumed:
		t.Held, t.Restored = false, false
	case *contracts.ThreadRestored:
		for _, t := range f.Threads {
			t.Restored = t.Held
		}

	case *contracts.RunDispatched:
		f.Runs++
		t.Run = &Run{ID: e.Run, Message: data.Message, DispatchedAt: e.Time, From: f.files(t).Commit}
		if q := t.queued(data.Message); q != nil {
			first := Queued{Message: q.Message}
			t.dequeue(first.ID)
			t.Queue = slices.Insert(t.Queue, 0, first)
		}
	case *contracts.RunStarted:
		t.Run.Phase, t.Run.StartedAt, t.Node = Claimed, e.Time, data.Node
		if data.Limits != nil {
			f.Limits = *data.Limits
		}
		if t.Env == nil {
			f.Epochs = data.Epoch
			t.Env = &Env{
				Epoch: data.Epoch, Node: data.Node, Incarnation: data.Incarnation, Isolation: data.Isolation,
				StopTimeout: millis(data.StopTimeoutMS),
			}
		}
	case *contracts.RunContinued:
		t.continued(e.Seq, data.Requests)
	case *contracts.RunEnded:
		t.carryOver(data.Outcome)
		if t.reached() {
			t.History = e.Seq
		}
		if t.opened() {
			t.Session = t.Env.Session
		}
		if t.claimed() {
			t.Env.Pending = slices.DeleteFunc(t.Env.Pending, func(o wire.Order) bool { return o.Reply == nil || !o.Reply.Native })
		}
		t.Run, t.LastRun, t.LastEnd = nil, e.Run, *data

	case *contracts.EnvironmentReady:
		t.Workspace = data.Workspace
		t.Env.Ready, t.Env.Session, t.Env.CanSteer, t.Env.Batches = true, data.Session, data.CanSteer, data.BatchApprovals
	case *contracts.EnvironmentClosing:
		if t.Env.Closing == "" {
			t.Env.ClosingAt = e.Time
		}
		t.Env.Closing, t.Env.Error = data.Reason, data.Error
		if t.pausing() && t.Run != nil {
			t.Run.HeldBack = f.holdsBack(t)
			f.detach(t)
		}
	case *contracts.EnvironmentReleased:
		t.Env = nil
		for i := range f.Stops {
			f.Stops[i].release(data.Epoch, data.Proof)
		}

	case *contracts.ToolStarted:
		*t.calls(e.Run) = append(*t.calls(e.Run), Call{ID: data.Call, Kind: contracts.Abridge(data.Kind, maxKind), Since: e.Time, Running: data.Running})
	case *contracts.ToolUpdated:
		t.call(e.Run, data.Call).Running = data.Running
	case *contracts.ToolEnded:
		t.carryUnused(e.Run, data)
		*t.calls(e.Run) = slices.DeleteFunc(*t.calls(e.Run), func(c Call) bool { return c.ID == data.Call })

	case *contracts.RequestRaised:
		f.raised(t, e, data)
	case *contracts.RequestPending:
		f.request(data.ID).screened(data)
	case *contracts.RequestRepeated:
		f.repeated(t, e, data)
	case *contracts.RequestSettled:
		f.settled(t, e, data)
	case *contracts.RequestDropped:
		t.uncarry(data.Request)

	case *contracts.StopRequested:
		f.stopRequested(t, e.Time, data)
	case *contracts.StopSettled:
		f.Stops = slices.DeleteFunc(f.Stops, func(s Stop) bool { return s.ID == data.Stop })

	case *contracts.ScheduleAdded:
		f.Schedules = append(f.Schedules, Schedule{Scheduled: data.Scheduled})
	case *contracts.ScheduleFired:
		f.reschedule(data.Schedule, data.Message, data.Next)
	case *contracts.ScheduleRemoved:
		f.reschedule(data.Schedule, "", time.Time{})

	default: // The rest is for readers alone.
	}
}

func (t *Thread) dequeue(id string) {
	t.Queue = slices.DeleteFunc(t.Queue, func(q Queued) bool { return q.ID == id })
}

// enqueue places q before the message named, or else by rank, behind its equals.
func (t *Thread) enqueue(q Queued, before string) {
	rank := func(q Queued) int {
		switch {
		case t.starts(q.ID):
			return 0
		case q.Lane == contracts.LaneSteer, q.Lane == contracts.LaneRestart:
			return 1
		case q.Returned:
			return 2
		}
		return 3
	}
	at := slices.IndexFunc(t.Queue, func(other Queued) bool {
		return other.ID == before || before == "" && rank(other) > rank(q)
	})
	if at < 0 {
		at = len(t.Queue)
	}
	t.Queue = slices.Insert(t.Queue, at, q)
}

func messageOf(o wire.Order) *contracts.Message {
	if o.Prompt != nil {
		return o.Prompt
	}
	return o.Steer
}

func millis(n int64) time.Duration { return time.Duration(n) * time.Millisecond }
