package thread

import (
	"slices"

	"github.com/belay-run/belay/contracts"
)

// A redaction leaves the texts in this state. Whoever applies a thread.redacted must
// build the state again from the journal, which no longer has them.

// Selection is what a redact covers, as a reading of the journal has found.
type Selection struct {
	contracts.Redaction
	// Messages and Schedules are the ids of those among it.
	Messages, Schedules []string
	// Through is the last event that was read.
	Through uint64
}

// Redacted says that a redaction's texts are gone from the store.
type Redacted struct {
	Redaction string
	Drained   Drained
}

func (Redacted) input() {}

// MayRedact returns the reason why nothing of the family can be redacted now.
func (f *Family) MayRedact() *contracts.Refusal {
	if work := f.unrest(); work != "" {
		return contracts.Refuse(contracts.CodeBusy, "nothing can be redacted while %s", work)
	}
	return nil
}

func (d *draft) redact(s Selection) *contracts.Refusal {
	if no := d.MayRedact(); no != nil {
		return no
	}
	if s.Through != d.Seq {
		return contracts.Refuse(contracts.CodeBusy, "the thread has gone on while it was searched: send the command again, with a new id")
	}
	if due := find(d.Schedules, func(due *Schedule) bool { return slices.Contains(s.Schedules, due.ID) }); due != nil {
		return contracts.Refuse(contracts.CodeBusy, "schedule %q would go on sending that text: remove the schedule first", due.ID)
	}
	for _, t := range d.Threads {
		for _, id := range s.Messages {
			if q := t.queued(id); q != nil {
				d.emit(t, "", &contracts.MessageRemoved{Message: contracts.Message{ID: id, Text: contracts.Erased, Origin: q.Origin}})
			}
		}
	}
	s.ID = numbered(redactionPrefix, d.Redactions+1)
	d.emit(d.Threads[0], "", &contracts.RedactionRequested{Redaction: s.Redaction})
	return nil
}

// erases refuses a message with an attachment that the pending redaction is about to remove.
func (f *Family) erases(attachments []contracts.Attachment) *contracts.Refusal {
	for _, a := range attachments {
		if f.Redacting != nil && slices.Contains(f.Redacting.Objects, a.Object) {
			return contracts.Refuse(contracts.CodeBusy, "redaction %s is erasing the file %s: attach it again when that has ended", f.Redacting.ID, a.Object)
		}
	}
	return nil
}

// advanceRedaction ends the agents, which know the texts and could repeat them.
func (d *draft) advanceRedaction() {
	for _, t := range d.Threads {
		if t.Env != nil {
			d.close(t, contracts.CloseRestart, "")
		}
	}
}

// erasable returns the pending redaction, once no agent can add to the journal.
func (f *Family) erasable() *contracts.Redaction {
	if slices.ContainsFunc(f.Threads, func(t *Thread) bool { return t.Env != nil && !t.quarantined() }) {
		return nil
	}
	return f.Redacting
}

func (d *draft) endRedaction(in Redacted) {
	if r := d.erasable(); r != nil && r.ID == in.Redaction {
		d.emit(d.Threads[0], "", &contracts.ThreadRedacted{Redaction: *r})
	}
}

// applyRedactions is the part of apply that concerns redactions.
func (f *Family) applyRedactions(e contracts.Event) {
	switch data := e.Data.(type) {
	case *contracts.RedactionRequested:
		f.Redactions++
		f.Redacting = &data.Redaction
	case *contracts.ThreadRedacted:
		f.Redacted = append(slices.Clip(f.Redacted), data.Redaction)
		f.Redacting = nil
		for _, t := range f.Threads {
			t.retell(t.History)
		}
	default:
	}
}
