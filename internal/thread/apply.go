package thread

import (
	"fmt"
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

// apply changes f in place. The switch has every event, grouped by the file with its rules.
func (f *Family) apply(e contracts.Event) {
	f.Seq, f.UpdatedAt = e.Seq, e.Time
	if created, ok := e.Data.(*contracts.ChildCreated); ok {
		f.onChildCreated(e.Child, created)
	}
	if countsAsUse(e.Data) && !f.Archived {
		f.ActiveAt = e.Time
	}
	t := f.thread(e.Child)
	if t != nil {
		f.meter(t, e)
		f.noteActivity(t, e)
		t.noteProgress(e.Data)
		t.noteTaskWork(e.Data)
		f.trackBackground(e)
	}

	switch data := e.Data.(type) {
	// lifecycle.go
	case *contracts.ThreadCreated:
		f.onCreated(e, data)
	case *contracts.ThreadArchived:
		f.Archived = true
	case *contracts.ThreadUnarchived:
		f.Archived, f.ActiveAt = false, e.Time
	case *contracts.DeletionRequested:
		f.Deleting = &Deletion{Command: data.Command, Actor: e.Actor, Seq: e.Seq}
	case *contracts.ThreadDeleted:
		*f = Family{Ref: f.Ref, Seq: e.Seq, UpdatedAt: e.Time, Era: f.Era, Deleted: true, Tombstone: *data}
	case *contracts.RedactionRequested:
		f.Redactions++
		f.Redacting = &data.Redaction
	case *contracts.ThreadRedacted:
		f.onRedacted(data)

	// messages.go
	case *contracts.MessageQueued:
		f.onQueued(t, e, data)
	case *contracts.MessageDelivered:
		f.onDelivered(t, e, data)
	case *contracts.MessageReturned:
		f.onReturned(t, data)
	case *contracts.MessageMoved:
		t.dequeue(data.ID)
		t.enqueue(Queued{Message: data.Message, Lane: data.Lane}, data.Before)
	case *contracts.MessageEdited:
		t.queued(data.ID).Message = data.Message
	case *contracts.MessageRemoved:
		t.dequeue(data.ID)
	case *contracts.QueueHeld:
		t.onHeld()
	case *contracts.QueueResumed:
		f.Spent = Spent{}
		t.Held, t.Restored, t.ResumesAt = false, false, time.Time{}
	case *contracts.ScheduleAdded:
		f.Schedules = append(f.Schedules, Schedule{Scheduled: data.Scheduled})
	case *contracts.ScheduleFired:
		f.reschedule(data.Schedule, data.Message, data.Next)
	case *contracts.ScheduleRemoved:
		f.reschedule(data.Schedule, "", time.Time{})

	// run.go
	case *contracts.RunDispatched:
		f.onDispatched(t, e, data)
	case *contracts.RunStarted:
		f.onStarted(t, e, data)
	case *contracts.RunContinued:
		t.onContinued(e.Seq, data.Requests)
	case *contracts.RunEnded:
		f.onEnded(t, e, data)
	case *contracts.ModelWaiting:
		if e.Run != "" {
			t.Run.Waiting = data
		}
	case *contracts.ToolStarted:
		t.onToolStarted(e, data)
	case *contracts.ToolUpdated:
		t.call(e.Run, data.Call).Running = data.Running
	case *contracts.ToolEnded:
		t.onToolEnded(e, data)

	// environment.go
	case *contracts.EnvironmentReady:
		f.onReady(t, data)
	case *contracts.SessionChanged:
		t.onSessionChanged(data)
	case *contracts.AgentBackground:
		t.Env.Background = data.Commands
	case *contracts.EnvironmentClosing:
		f.onClosing(t, e, data)
	case *contracts.EnvironmentReleased:
		f.onReleased(t, data)
	case *contracts.ThreadQuarantined:
		f.onQuarantined(t, data)
	case *contracts.ThreadRecovered:
		f.onRecovered(t, e, data)

	// sessions.go
	case *contracts.SessionSaved:
		t.onSessionSaved(data)

	// stop.go
	case *contracts.StopRequested:
		f.onStopRequested(t, e.Time, data)
	case *contracts.StopSettled:
		f.Stops = slices.DeleteFunc(f.Stops, func(s Stop) bool { return s.ID == data.Stop })

	// requests.go
	case *contracts.RequestRaised:
		f.onRaised(t, e, data)
	case *contracts.RequestPending:
		f.request(data.ID).onScreened(data)
	case *contracts.RequestRepeated:
		f.onRepeated(t, e, data)
	case *contracts.RequestSettled:
		f.onSettled(t, e, data)
	case *contracts.RequestDropped:
		t.uncarry(data.Request)

	// children.go
	case *contracts.ChildCreated:
		t.Spawn = f.thread(t.Parent).beneath()
	case *contracts.ChildResumed:
		f.onChildResumed(t, data)
	case *contracts.ChildEnded:
		t.Live, t.End, t.EndedAt, t.Due, t.Reply = false, *data, e.Time, t.delegated(), contracts.Words{}
	case *contracts.ResultFetched, *contracts.ResultDiscarded:
		t.Due = false
	case *contracts.TaskAwaited:
		t.Run.Awaits = append(t.Run.Awaits, *data)
	case *contracts.TaskAnswered:
		t.onTaskAnswered(e, data)

	// settings.go
	case *contracts.ThreadConfigured:
		t.onConfigured(data)
	case *contracts.ThreadTitled:
		t.Setup.Title = data.Title
	case *contracts.AgentOffered:
		t.Offer = &data.Offer

	// workspace.go
	case *contracts.WorkspacePrepared:
		f.files(t).onPrepared(t, data)
	case *contracts.WorkspaceLost:
		f.files(t).lacksNothing()
		t.retell(e.Seq)
	case *contracts.CheckpointTaken:
		f.files(t).onCheckpoint(t, e, data)
	case *contracts.CheckpointFailed:
		f.files(t).Unsaved = "the last checkpoint failed: " + data.Error
		f.files(t).mayHaveChanged()
	case *contracts.SaveRequested:
		f.files(t).Save = Save{Seq: e.Seq}
	case *contracts.SaveEnded:
		f.files(t).onSaveEnded(data)
	case *contracts.WorkDiscarded:
		f.onDiscarded(t, data)
	case *contracts.ThreadMoved:
		f.onMoved(t, e, data)

	// rewind.go
	case *contracts.RewindRequested:
		f.RewindsAsked++
		f.Rewinding = &Rewinding{Seq: e.Seq, RewindPoint: data.RewindPoint}
	case *contracts.RewindFailed:
		f.Rewinding = nil
	case *contracts.ThreadRewound:
		f.onRewound(t, e, data)

	// loss.go, limits.go and world.go
	case *contracts.ThreadRestored:
		f.onRestored()
	case *contracts.AgentNotice:
		if e.TellsOfLoss() {
			f.Strays, f.Untold = nil, false
		}
	case *contracts.AgentUsage:
		if data.Cost > 0 {
			t.Cost = data.Cost
		}
	case *contracts.ThreadSlept:
		f.onSlept(millis(data.SleptMS))

	// These are for readers alone.
	case *contracts.AgentText, *contracts.AgentThought, *contracts.AgentPlan, *contracts.SetupOutput,
		*contracts.SandboxBlocked, *contracts.CommandRefused, *contracts.Unknown:
	default:
		panic(fmt.Sprintf("apply has no case for %T", data))
	}
	f.trackOutcomes(e)
}

func millis(n int64) time.Duration { return time.Duration(n) * time.Millisecond }
