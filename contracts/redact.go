package contracts

import "slices"

// Erased stands where a Redact or a Delete has removed a text.
const Erased = "[erased]"

// Redact erases a message, an output or other texts from a thread that has no work, and
// keeps the thread. A ThreadRedacted follows the receipt.
type Redact struct {
	Header
	// Message is the id of one.
	Message string `json:"message,omitempty"`
	// Events are seqs. Each stands for the whole of what its event is a part of: a message
	// with its attachments, a reply, a call with its requests, or a call's output.
	Events []uint64 `json:"events,omitempty"`
}

// Verb returns VerbRedact.
func (*Redact) Verb() Verb { return VerbRedact }

func (c *Redact) check() *Refusal {
	switch {
	case c.Message == "" && len(c.Events) == 0:
		return Refuse(CodeInvalid, `give the id of a "message", or the seqs of "events"`)
	case len(c.Events) > MaxPage:
		return Refuse(CodeTooLarge, "%d events are named, and the most is %d: send several commands", len(c.Events), MaxPage)
	case slices.Contains(c.Events, 0):
		return Refuse(CodeInvalid, "events count from 1: give the seq of each, as the events query has it")
	}
	return firstOf(c.wholeFamily(VerbRedact), checkLabel("message", c.Message))
}

// Redaction is what a Redact erases.
type Redaction struct {
	// ID is x1, x2, … through the family.
	ID string `json:"redaction"`
	// Events keep their types, ids and figures, and lose their texts.
	Events []EventRange `json:"events"`
	// Objects are the attachments and large outputs that those events refer to.
	Objects []string `json:"objects,omitempty"`
	// Grants are those whose titles go too. They stay in force.
	Grants []string `json:"grants,omitempty"`
}

// EventRange is the events from one seq up to and including another.
type EventRange struct {
	First uint64 `json:"first"`
	Last  uint64 `json:"last"`
}

// RedactionRequested accepts a Redact. The family's agents are ended, as they know the
// texts, and no run starts until the ThreadRedacted.
type RedactionRequested struct {
	event
	Redaction
}

// ThreadRedacted says that the texts are overwritten in the store. A reader that keeps
// events must read these again. The next run's agent gets what is left as a transcript.
type ThreadRedacted struct {
	event
	Redaction
}
