package mask

import (
	"slices"
	"strings"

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
	if item.Usage != nil || item.Waiting != nil || item.Offered != nil || item.Background != nil ||
		item.Title != "" || item.ToolUpdated != nil || item.ToolEnded != nil {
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

// A stream masks a text that comes in pieces.
//
// It keeps back the end of a piece only if that is at least four bytes of a needle,
// which ordinary text hardly ever is. Up to three bytes of a secret can therefore go
// out before it is recognised. It remembers those, so that the rest is still masked.
type stream struct {
	// sent is the end of what has gone out, as it was before the masking. Held follows it.
	sent, held string
	// masked is set if the last that went out was a marker.
	masked bool
}

// write returns what can go out, now that piece has come.
func (st *stream) write(s *Set, piece string) string {
	text, from := st.sent+st.held+piece, len(st.sent)
	until := max(from, s.undecided(text))
	var spans []span
	for _, found := range s.find(text) {
		if found.end <= from {
			continue
		}
		if found.start < from && st.masked {
			found.marker = "" // It goes on with the one that has gone out.
		}
		until = max(until, found.end)
		spans = append(spans, span{max(found.start-from, 0), found.end - from, found.marker})
	}
	if until > from {
		st.masked = len(spans) > 0 && spans[len(spans)-1].end == until-from
	}
	st.sent, st.held = strings.Clone(text[max(until-fragment, 0):until]), strings.Clone(text[until:])
	return replace(text[from:until], spans)
}

// flush gives up waiting for the rest of what may be a secret.
func (st *stream) flush() (held string) {
	held, st.held = st.held, ""
	if held != "" {
		sent := st.sent + held
		st.sent, st.masked = sent[max(len(sent)-fragment, 0):], false
	}
	return held
}

// undecided returns where the end of text begins to look like a needle, or else its length.
func (s *Set) undecided(text string) int {
	for i := max(len(text)-fragment+1, 0); i+opening <= len(text); i++ {
		if word, bit := startOf(text[i:]); s.starts[word]&bit == 0 {
			continue
		}
		if next := s.from(text[i:]); len(next) > 0 && strings.HasPrefix(next[0].text, text[i:]) {
			return runeEdge(text, i, -1)
		}
	}
	return len(text)
}
