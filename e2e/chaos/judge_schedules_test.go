//go:build linux

package chaos

import (
	"time"

	"github.com/belay-run/belay/contracts"
)

// checkSchedules holds each to one firing for each of its times. Those that were
// missed become one. The users remove the repeating ones in the end.
func (t *trial) checkSchedules() {
	type schedule struct {
		seq     uint64
		due     time.Time
		repeats bool
	}
	standing, unqueued := map[string]schedule{}, map[string]uint64{}
	for _, e := range t.events {
		switch data := e.Data.(type) {
		case *contracts.ScheduleAdded:
			standing[data.ID] = schedule{e.Seq, data.NextAt, data.Cron != ""}
		case *contracts.ScheduleRemoved:
			delete(standing, data.Schedule)
		case *contracts.ScheduleFired:
			s, ok := standing[data.Schedule]
			switch {
			case !ok || e.Time.Before(s.due):
				t.fail(e.Seq, "schedule %s fired, though it was not due", data.Schedule)
			case s.repeats && (!data.Next.After(e.Time) || data.Next.Sub(e.Time) > period):
				t.fail(e.Seq, "schedule %s fired at %s, and is next due at %s", data.Schedule, e.Time.Format(clock), data.Next.Format(clock))
			case !s.repeats && data.Message == "":
				t.fail(e.Seq, "schedule %s skipped its only firing", data.Schedule)
			}
			if delete(standing, data.Schedule); s.repeats {
				standing[data.Schedule] = schedule{e.Seq, data.Next, true}
			}
			if data.Message != "" {
				unqueued[data.Message] = e.Seq
			}
		case *contracts.MessageQueued:
			if _, fired := unqueued[data.ID]; data.Origin == contracts.OriginSchedule && !fired {
				t.fail(e.Seq, "message %s was queued more often than its schedule fired", data.ID)
			}
			delete(unqueued, data.ID)
		case *contracts.ThreadDeleted:
			clear(standing)
		default:
		}
	}
	for id, s := range standing {
		t.fail(s.seq, "schedule %s did not fire at %s", id, s.due.Format(clock))
	}
	for message, seq := range unqueued {
		t.fail(seq, "a schedule fired, but its message %s was never queued", message)
	}
}
