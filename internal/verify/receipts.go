package verify

import (
	"strings"

	"github.com/belay-run/belay/contracts"
)

func (j *Journal) judgeReceipt(c contracts.Commit) {
	r := c.Receipt
	if r == nil {
		if c.ID != "" {
			j.flag(sameReceipt, "command %q has no receipt", c.ID)
		}
		return
	}
	if r.ID != c.ID || r.Seq != c.Seq {
		j.flag(sameReceipt, "command %q has the receipt of %q at event %d", c.ID, r.ID, r.Seq)
	}
	if first, used := j.receipts[c.ID]; used {
		j.flag(sameReceipt, "command %q was decided again: it was already %s at event %d", c.ID, first.Status, first.Seq)
	} else {
		j.receipts[c.ID] = *r
	}
	switch r.Status {
	case contracts.Accepted:
		if r.Message != "" && j.messages[r.Message] == nil {
			j.flag(deliveredOnce, "message %q was accepted, and never queued", r.Message)
		}
	case contracts.Refused:
		if e := firstChange(c.Events); e != nil {
			j.fault(deliveredOnce, e, "is a change by the refused command %q", c.ID)
		}
	}
}

// firstChange returns the first event that a command must have caused, or nil.
// Whatever has fallen due shares a commit with the command that happens to come
// next, so an event is excused if it is such a one, or may follow from one.
func firstChange(events []contracts.Event) *contracts.Event {
	excused := false
	for i := range events {
		e := &events[i]
		if _, refusal := e.Data.(*contracts.CommandRefused); refusal {
			continue
		}
		if excused = excused || fallsDue(e.Data); !excused || needsCommand(e.Data) {
			return e
		}
	}
	return nil
}

// fallsDue reports whether an event can come of time or a drain alone, or be left
// over from a decision that was too large for one commit.
func fallsDue(p contracts.Payload) bool {
	switch data := p.(type) {
	case *contracts.RequestSettled:
		return data.Outcome == contracts.RequestExpired
	case *contracts.EnvironmentClosing:
		return data.Reason == contracts.ClosePause || data.Reason == contracts.CloseDrain
	case *contracts.StopRequested:
		return isOwn(data.Stop)
	case *contracts.MessageQueued:
		return isOwn(data.ID)
	case *contracts.MessageEdited:
		return isOwn(data.ID)
	case *contracts.QueueHeld:
		return data.Reason != ""
	case *contracts.ScheduleFired, *contracts.ThreadQuarantined, *contracts.StopSettled, *contracts.TaskAnswered,
		*contracts.ChildEnded, *contracts.ThreadMoved, *contracts.ThreadSlept, *contracts.SaveRequested, *contracts.Unknown:
		return true
	default:
		return false
	}
}

func needsCommand(p contracts.Payload) bool {
	switch data := p.(type) {
	case *contracts.RequestSettled:
		return data.By != ""
	case *contracts.StopRequested:
		return !isOwn(data.Stop)
	case *contracts.MessageQueued:
		return !isOwn(data.ID)
	case *contracts.MessageEdited:
		return !isOwn(data.ID)
	case *contracts.MessageMoved, *contracts.ScheduleAdded, *contracts.ThreadCreated, *contracts.ThreadUnarchived,
		*contracts.WorkDiscarded, *contracts.RewindRequested, *contracts.RedactionRequested:
		return true
	default:
		return false
	}
}

// isOwn reports whether Belay made the message or Stop with this id.
func isOwn(id string) bool { return strings.HasPrefix(id, contracts.OwnPrefix) }
