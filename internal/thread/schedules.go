package thread

import (
	"cmp"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
)

// Schedule is a schedule of the root thread.
type Schedule struct {
	contracts.Scheduled
	// Message is the last that it queued.
	Message string
}

func (d *draft) schedule(t *Thread, id string, c *contracts.Schedule) *contracts.Refusal {
	if no := t.keepsPlace(c.Setup); no != nil {
		return no
	}
	if t.changedBy(contracts.Message{Choice: &contracts.Choice{Agent: c.Agent, Model: c.Model, Effort: c.Effort}}) {
		return contracts.Refuse(contracts.CodeInvalid, "a schedule cannot change the thread's agent, model or effort: leave them out, and send a message to change them")
	}
	if len(d.Schedules) >= contracts.MaxSchedules {
		return contracts.Refuse(contracts.CodeTooLarge, "the thread has %d schedules, which is the most: remove one", len(d.Schedules))
	}
	next, err := c.Next(d.now)
	if err != nil {
		return contracts.Refuse(contracts.CodeInvalid, "%v", err)
	}
	d.emit(t, "", &contracts.ScheduleAdded{Scheduled: contracts.Scheduled{ID: id, Text: c.Text, Timing: c.Timing, NextAt: next}})
	return nil
}

func (d *draft) unschedule(c *contracts.Unschedule) *contracts.Refusal {
	if d.scheduled(c.Schedule) == nil {
		return contracts.Refuse(contracts.CodeNotFound, "the thread has no schedule %q: list its schedules to find the id", c.Schedule)
	}
	d.emit(d.Threads[0], "", &contracts.ScheduleRemoved{Schedule: c.Schedule})
	return nil
}

func (f *Family) scheduled(id string) *Schedule {
	return find(f.Schedules, func(s *Schedule) bool { return s.ID == id })
}

// fireSchedules fires each that is due, once, however many firings it has missed.
// The journal takes one such decision, whichever replicas try.
func (d *draft) fireSchedules() {
	for _, s := range slices.Clone(d.Schedules) {
		if d.now.Before(s.NextAt) {
			continue
		}
		root, fired := d.Threads[0], &contracts.ScheduleFired{Schedule: s.ID}
		message := contracts.Message{ID: d.ownID("schedule"), Text: s.Text, Origin: contracts.OriginSchedule}
		if s.Cron != "" {
			fired.Next, _ = s.Next(d.now) // A line that no longer comes has had its last firing.
		}
		switch {
		case root.queued(s.Message) != nil:
			fired.Skipped = "its last message is still queued"
		// One that fires only once would be lost, and there are few of those.
		case s.Cron != "" && root.hasRoom(1, sizeOf(message)) != nil:
			fired.Skipped = "the queue is full"
		case s.Cron != "" && d.cramped:
			fired.Skipped = "the store is nearly full"
		default:
			fired.Message = message.ID
		}
		if d.emit(root, "", fired); fired.Message != "" {
			d.emit(root, "", &contracts.MessageQueued{Message: message})
		}
	}
}

func (f *Family) reschedule(id, message string, next time.Time) {
	s := f.scheduled(id)
	s.Message, s.NextAt = cmp.Or(message, s.Message), next
	f.Schedules = slices.DeleteFunc(f.Schedules, func(s Schedule) bool { return s.NextAt.IsZero() })
}

// ScheduleList returns the schedules as clients see them.
func (f *Family) ScheduleList() contracts.ScheduleList {
	list := contracts.ScheduleList{Schedules: make([]contracts.Scheduled, len(f.Schedules))}
	for i, s := range f.Schedules {
		list.Schedules[i] = s.Scheduled
	}
	return list
}
