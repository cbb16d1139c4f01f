package thread

import (
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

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
		c.Events = c.Events[len(c.Events)-1:]
	}
	if c.Mark != nil {
		next.mark(*c.Mark)
	}
	for _, e := range c.Events {
		next.apply(e)
	}
	return next
}

// mark notes a report as taken, and drops the orders that it says have reached the agent.
func (f *Family) mark(m wire.Mark) {
	if m.Loss != nil {
		f.markLoss(*m.Loss)
		return
	}
	t := f.thread(m.Child)
	t.Env.Reports = m.Number
	for len(t.Env.Pending) > 0 && t.Env.Pending[0].Seq <= m.Done {
		if told := t.Env.Pending[0].Continue; told != nil {
			t.tell(told.Outcomes)
		}
		t.Env.Pending = t.Env.Pending[1:]
	}
}

// apply changes f in place. The parts before the switch each keep an account of their
// own, so one event can concern several of them and the switch too.
func (f *Family) apply(e contracts.Event) {
	f.Seq, f.UpdatedAt = e.Seq, e.Time
	if created, ok := e.Data.(*contracts.ChildCreated); ok {
		f.childCreated(e.Child, created)
	}
	t := f.thread(e.Child)
	if t != nil {
		f.applyLoss(t, e)
		f.meter(t, e)
		f.spend(t, e)
		t.applySettings(e)
		t.applyWaits(e)
		f.applyKin(t, e)
		f.applyFiles(t, e)
		f.applySaves(t, e)
		f.applyRewinds(t, e)
		f.applyCause(t, e)
	}
	f.applyRedactions(e)
	f.applyTraces(e)
	f.applyLifecycle(e)

	switch data := e.Data.(type) {
	case *contracts.ThreadCreated:
		f.CreatedAt = e.Time
		root := &Thread{Setup: data.Setup, Plan: data.Plan, Untitled: data.Untitled, Tools: data.Tools}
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

	case *contracts.ThreadRestored:
		for _, t := range f.Threads {
			t.Restored = t.Held
		}

	case *contracts.ThreadSlept:
		f.slept(millis(data.SleptMS))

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

	default: // At most one of these knows the event. What none knows is for readers alone.
		t.applyQueue(e)
		f.applyRun(t, e)
		t.applyCalls(e)
	}
}

func millis(n int64) time.Duration { return time.Duration(n) * time.Millisecond }
