//go:build linux

package chaos

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/chaos/evidence"
)

// violation is a broken guarantee. near is the seq of an event that has to do with it.
type violation struct {
	near uint64
	text string
}

// trial holds a journal against what happened outside it. What a journal must
// satisfy by itself is left to internal/verify.
type trial struct {
	*history
	violations []violation
}

func judge(h *history) []violation {
	t := &trial{history: h}
	if h.deleted() && !h.whole() {
		return nil
	}
	t.checkStored()
	t.checkReceipts()
	t.checkAgents()
	t.checkOverlap(t.lives())
	return t.violations
}

func (t *trial) checkAgents() {
	t.checkMessages()
	t.checkTools()
	t.checkFiles()
	t.checkSchedules()
	t.checkNatives()
	t.checkStops(t.lives())
}

func (t *trial) fail(near uint64, format string, args ...any) {
	t.violations = append(t.violations, violation{near, fmt.Sprintf(format, args...)})
}

// at returns the seq of the last event before a moment.
func (t *trial) at(moment time.Time) (seq uint64) {
	for _, e := range t.events {
		if e.Time.Before(moment) {
			seq = e.Seq
		}
	}
	return seq
}

// checkStored holds the journal as it is in the end against the commits as they were first read.
func (t *trial) checkStored() {
	if !t.whole() {
		t.fail(0, "the journal had a gap when it was first read")
	}
	if i := slices.IndexFunc(t.events, contracts.Event.TellsOfLoss); i >= 0 {
		t.fail(t.events[i].Seq, "the thread says that it lost events, though most servers had them all")
	}
	if seq := openRedaction(t.events); seq > 0 {
		t.fail(seq, "a redaction never ended")
	}
	for _, c := range t.commits {
		switch stored, ok := t.stored[c.sequence]; {
		case ok && !bytes.Equal(stored.body, c.body):
			t.fail(c.Seq, "message %d of the stream has changed", c.sequence)
		case !ok && !t.erases(c):
			t.fail(c.Seq, "message %d of the stream is gone", c.sequence)
		}
	}
}

// openRedaction returns the seq of a request that has no end, or 0.
func openRedaction(events []contracts.Event) (seq uint64) {
	for _, e := range events {
		if is[*contracts.RedactionRequested](e) {
			seq = e.Seq
		} else if is[*contracts.ThreadRedacted](e) || is[*contracts.ThreadDeleted](e) {
			seq = 0
		}
	}
	return seq
}

// erases reports whether the journal gives a reason for a commit to be gone.
func (h *history) erases(c commit) bool {
	covers := func(r contracts.EventRange) bool {
		return len(c.Events) > 0 && r.First <= c.Seq && c.Events[0].Seq <= r.Last
	}
	for _, e := range h.events {
		switch data := e.Data.(type) {
		case *contracts.ThreadDeleted:
			return c.Seq < e.Seq
		case *contracts.RedactionRequested:
			if c.Seq < e.Seq && (c.hasSnapshotKey() || slices.ContainsFunc(data.Events, covers)) {
				return true
			}
		default:
		}
	}
	return false
}

func (t *trial) checkReceipts() {
	for _, d := range t.decisions {
		if d.receipt.Code == contracts.CodeDeleted && t.deleted() {
			continue // Receipts go with their thread.
		}
		stored := t.receipts[d.command.Head().ID]
		if len(stored) > 0 && d.receipt.Detail == contracts.Erased && slices.ContainsFunc(t.events, is[*contracts.RedactionRequested]) {
			d.receipt.Detail = stored[0].Detail
		}
		if !slices.Equal(stored, []contracts.Receipt{d.receipt}) {
			t.fail(d.receipt.Seq, "a user got the receipt %+v, but the journal has %+v", d.receipt, stored)
		}
	}
}

func (t *trial) checkMessages() {
	// unread has the deliveries of each text that no agent has accounted for.
	unread, excused, continuations := map[string][]contracts.Event{}, map[string]bool{}, 0
	for _, e := range t.events {
		switch data := e.Data.(type) {
		case *contracts.MessageDelivered:
			unread[data.Text] = append(unread[data.Text], e)
		case *contracts.MessageReturned:
			unread[data.Text] = unread[data.Text][:max(len(unread[data.Text]), 1)-1]
		case *contracts.RunContinued:
			continuations++
		case *contracts.RunEnded:
			excused[e.Child+e.Run] = excused[e.Child+e.Run] || admitsDoubt(data.Error)
		case *contracts.AgentNotice:
			excused[e.Child+e.Run] = excused[e.Child+e.Run] || admitsDoubt(data.Text)
		default:
		}
	}
	for _, fact := range t.facts {
		switch {
		case fact.Kind == evidence.Continued:
			if continuations--; continuations < 0 {
				t.fail(t.at(fact.Time), "an agent was continued more often than the journal says")
			}
		case fact.Kind != evidence.Received:
		case len(unread[fact.Text]) == 0:
			t.fail(t.at(fact.Time), "an agent received %q at %s, which is more often than it was delivered", fact.Text, fact.Time.Format(clock))
		default:
			// Wake-ups can be alike. This one is the last that was delivered by then.
			deliveries := unread[fact.Text]
			later := slices.IndexFunc(deliveries, func(e contracts.Event) bool { return e.Time.After(fact.Time) })
			if later < 0 {
				later = len(deliveries)
			}
			unread[fact.Text] = slices.Delete(deliveries, max(later, 1)-1, max(later, 1))
		}
	}
	for text, deliveries := range unread {
		for _, e := range deliveries {
			if !excused[e.Child+e.Run] {
				t.fail(e.Seq, "no agent received %q, and its run does not say that it may be unread", text)
			}
		}
	}
}

func admitsDoubt(text string) bool {
	return strings.Contains(text, "may not have read") || strings.Contains(text, "may be unread")
}

func (t *trial) checkTools() {
	commands, leave, results := map[string]string{}, map[string]int{}, map[string]contracts.ToolOutcome{}
	ran := map[string]bool{}
	for _, fact := range t.facts {
		ran[fact.Call] = fact.Kind == evidence.Ran
	}
	for _, e := range t.events {
		switch data := e.Data.(type) {
		case *contracts.RequestRaised:
			commands[data.ID] = data.Command
		case *contracts.RequestSettled:
			if data.Outcome == contracts.RequestAllowed {
				leave[commands[data.Request]]++
			}
		case *contracts.ToolEnded:
			if results[data.Call] = data.Outcome; data.Outcome == contracts.ToolCompleted && !ran[data.Call] {
				t.fail(e.Seq, "call %s is completed, but never ran", data.Call)
			}
		default:
		}
	}
	for _, fact := range t.facts {
		if fact.Kind != evidence.Ran {
			continue
		}
		if leave[fact.Text]--; leave[fact.Text] < 0 {
			t.fail(t.at(fact.Time), "%q ran more often than it was allowed", fact.Text)
		}
		if result := results[fact.Call]; result == contracts.ToolDenied || result == contracts.ToolNotExecuted {
			t.fail(t.at(fact.Time), "call %s ran, but its result is %s", fact.Call, result)
		}
	}
}
