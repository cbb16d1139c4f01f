package story

import (
	"fmt"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/screen"
)

// describeFamily is the part of describe for children, their results and schedules.
func describeFamily(e contracts.Event) entry {
	switch d := e.Data.(type) {
	case *contracts.ChildCreated:
		head := fmt.Sprintf("%s started%s (%s)", noun(d.Kind), clause(" by ", d.Parent), about(d.Agent, d.Title))
		if d.Checkout {
			head += " in a checkout of its own"
		}
		return entry{news, screen.Bold, head, ""}
	case *contracts.ChildResumed:
		return entry{news, screen.Dim, "at work again", ""}
	case *contracts.ChildEnded: // Its result was told as it was said.
		return childEnded(d, e.Child)
	case *contracts.ResultFetched:
		return entry{background, screen.Dim, "its parent has fetched the result", ""}
	case *contracts.ResultDiscarded:
		return entry{background, screen.Dim, "the result is discarded: " + d.Reason, ""}
	case *contracts.TaskAwaited:
		return entry{news, screen.Dim, "the agent waits for " + strings.Join(d.Children, ", "), ""}
	case *contracts.TaskAnswered:
		if d.Error == "" {
			return entry{}
		}
		return entry{background, screen.Red, "a call about tasks was refused: " + d.Error, ""}
	case *contracts.ScheduleAdded:
		return entry{background, screen.Bold, fmt.Sprintf("schedule %s added%s: %s, first at %s", d.ID, clause(" by ", e.Actor), Timing(d.Timing), Next(d.Scheduled)), d.Text}
	case *contracts.ScheduleFired:
		if d.Skipped != "" {
			return entry{background, screen.Yellow, "schedule " + d.Schedule + " skipped a firing: " + d.Skipped, ""}
		}
		return entry{background, screen.Dim, "schedule " + d.Schedule + " fired", ""}
	case *contracts.ScheduleRemoved:
		return entry{background, screen.Dim, "schedule " + d.Schedule + " removed" + clause(" by ", e.Actor), ""}
	default:
		return describeWorkspace(e)
	}
}

// Timing words how often a schedule fires.
func Timing(t contracts.Timing) string {
	if t.Cron == "" {
		return "once"
	}
	return "cron " + t.Cron
}

// Next words a schedule's next firing, in the schedule's own zone.
func Next(s contracts.Scheduled) string {
	zone, err := time.LoadLocation(s.Zone)
	if err != nil { // The server knows a newer one.
		zone = time.UTC
	}
	return s.NextAt.In(zone).Format(time.DateTime) + " " + zone.String()
}

func stopRequested(actor string, d *contracts.StopRequested) entry {
	head := "Stop requested" + clause(" by ", actor) + clause(", reaching ", strings.Join(d.Children, ", ")) +
		clause(", sparing what a person started on ", strings.Join(d.Spared, ", ")) + clause(": ", d.Reason)
	return entry{news, screen.Yellow, head, ""}
}
