package driver

import (
	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// A speaker is whose output something is: the main agent's in one turn, or a subagent's.
type speaker struct {
	out *output
	// key names a subagent in items. It is empty for the main agent.
	key   string
	calls calls
	// unreadResult is set from the end of a call until the model has next replied,
	// which an update of the usage shows.
	unreadResult bool

	// message is the agent's id for the latest message, if it gave one.
	message string
	// spoke is set by the first words, and midMessage until their message is known to be over.
	spoke, midMessage bool
}

func (s *speaker) put(item wire.Item) {
	item.Sub = s.key
	s.out.put(item)
}

// say reports a piece of a reply, and whether it begins another message.
func (s *speaker) say(text string, m marks) {
	replaces := s.takesBack(m)
	if text == "" && !replaces {
		return
	}
	begins := s.spoke && !replaces && (!s.midMessage || m.MessageID != s.message)
	s.message, s.spoke, s.midMessage = m.MessageID, true, true
	s.put(wire.Item{Text: &contracts.AgentText{Text: text, Begins: begins, Replaces: replaces}})
}

// think reports a piece of a thought.
func (s *speaker) think(text string, m marks) {
	if s.takesBack(m) {
		s.put(wire.Item{Text: &contracts.AgentText{Replaces: true}})
	}
	s.put(wire.Item{Thought: &contracts.AgentThought{Text: text}})
}

// takesBack reports whether the agent is starting a broken message again. Gemini marks a
// thought when it retries, and then the new attempt's first words, which may never come.
// A message that was already over is not the one that broke.
func (s *speaker) takesBack(m marks) bool { return (m.Meta.Retry || m.Meta.Reset) && s.midMessage }
