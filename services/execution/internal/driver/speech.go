package driver

import (
	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

const (
	textChunk    = "agent_message_chunk"
	thoughtChunk = "agent_thought_chunk"
)

// speech tells a voice's messages apart.
type speech struct {
	// message is the agent's id for the latest, if it gave one.
	message string
	// spoke is set by the first words, and open until their message is known to be over.
	spoke, open bool
}

func (s *speech) endMessage() { s.open = false }

// piece returns text as a part of the message with an id.
func (s *speech) piece(id, text string) *contracts.AgentText {
	piece := &contracts.AgentText{Text: text, Begins: s.spoke && (!s.open || id != s.message)}
	*s = speech{message: id, spoke: true, open: true}
	return piece
}

// speak reports a piece of a reply or of a thought.
func (a *Agent) speak(v *voice, kind, text string, m marks) {
	// Gemini marks a thought when it retries, and then the new attempt's first words,
	// which may never come. A message that is over is not what it takes back.
	retries := (m.Meta.Retry || m.Meta.Reset) && v.speech.open
	switch {
	case kind == textChunk && (text != "" || retries):
		piece := v.speech.piece(m.MessageID, text)
		piece.Begins, piece.Replaces = piece.Begins && !retries, retries
		a.put(v, wire.Item{Text: piece})
		a.activity.said(a, text)
	case kind == thoughtChunk:
		if retries {
			a.put(v, wire.Item{Text: &contracts.AgentText{Replaces: true}})
		}
		a.put(v, wire.Item{Thought: &contracts.AgentThought{Text: text}})
	}
}
