package mask

import (
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// Filter masks the items of one environment, in their order. It is not safe for
// concurrent use.
type Filter struct {
	Secrets *Set
	// texts has an entry for each kind of text of each speaker.
	texts []*text
}

type kind int

const (
	reply kind = iota
	thought
	setupOutput
)

type text struct {
	sub  string
	kind kind
	stream
}

// Pass gives put what is to be reported now that item has come. It changes nothing
// that item points to.
func (f *Filter) Pass(item wire.Item, put func(wire.Item)) {
	if f.Secrets == nil {
		put(item)
		return
	}
	switch {
	case item.Text != nil:
		piece, t := *item.Text, f.turnTo(item.Sub, reply, put)
		if piece.Begins || piece.Replaces {
			t.release(put)
		}
		piece.Text = t.write(f.Secrets, piece.Text)
		put(wire.Item{Sub: item.Sub, Text: &piece})
	case item.Thought != nil:
		t := f.turnTo(item.Sub, thought, put)
		t.put(t.write(f.Secrets, item.Thought.Text), put)
	case item.Setup != nil && item.Setup.Command == "":
		t := f.turnTo(item.Sub, setupOutput, put)
		t.put(t.write(f.Secrets, item.Setup.Text), put)
	default:
		f.endTexts(item, put)
		put(f.Secrets.item(item))
	}
}

// turnTo returns the text that a speaker goes on with, and ends its others.
func (f *Filter) turnTo(sub string, k kind, put func(wire.Item)) (current *text) {
	for _, t := range f.texts {
		switch {
		case t.sub == sub && t.kind == k:
			current = t
		case t.sub == sub:
			t.release(put)
		}
	}
	if current == nil {
		current = &text{sub: sub, kind: k}
		f.texts = append(f.texts, current)
	}
	return current
}

// endTexts releases what has to come before item.
func (f *Filter) endTexts(item wire.Item, put func(wire.Item)) {
	// These can come in the middle of a sentence.
	if item.Usage != nil || item.Waiting != nil || item.Offered != nil || item.Background != nil || item.Title != "" || item.ToolUpdated != nil || item.ToolEnded != nil {
		return
	}
	last := item.Released != nil || item.Unproven != ""
	for _, t := range f.texts {
		if last || t.sub == item.Sub {
			t.release(put)
		}
	}
	if item.Subagent != nil && item.Subagent.Ended != "" {
		f.texts = slices.DeleteFunc(f.texts, func(t *text) bool { return t.sub == item.Sub })
	}
}

func (t *text) release(put func(wire.Item)) { t.put(t.flush(), put) }

func (t *text) put(piece string, put func(wire.Item)) {
	switch {
	case piece == "":
	case t.kind == reply:
		put(wire.Item{Sub: t.sub, Text: &contracts.AgentText{Text: piece}})
	case t.kind == thought:
		put(wire.Item{Sub: t.sub, Thought: &contracts.AgentThought{Text: piece}})
	default:
		put(wire.Item{Setup: &contracts.SetupOutput{Text: piece}})
	}
}
