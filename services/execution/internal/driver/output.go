package driver

import (
	"sync"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// heldBytes is how much of an agent's output is read while its items are held.
const heldBytes = 1 << 20

// output passes items to the sink. While the agent is in a turn that it began by itself,
// and no run has taken that yet, it holds the main agent's items back. Subagents need no run.
type output struct {
	sink    Sink
	changed chan struct{}

	holding bool
	held    []wire.Item
	// bytes is how much the agent has sent meanwhile. Room, on the link's lock, tells of a release.
	bytes int
	room  *sync.Cond
}

// put never blocks.
func (o *output) put(item wire.Item) {
	if o.holding && item.Sub == "" {
		o.held = append(o.held, item)
	} else {
		o.sink.Put(item)
	}
}

// putNow is for an item that is no part of a turn, and so is never held.
func (o *output) putNow(item wire.Item) { o.sink.Put(item) }

func (o *output) signalChange() {
	select {
	case o.changed <- struct{}{}:
	default:
	}
}

// ready blocks while too much is held, or the sink is full. It is called without the lock.
func (o *output) ready() {
	o.room.L.Lock()
	for o.bytes > heldBytes {
		o.room.Wait()
	}
	o.room.L.Unlock()
	o.sink.Ready()
}

// count notes the size of a message from the agent.
func (o *output) count(bytes int) {
	if o.holding {
		o.bytes += bytes
	}
}

func (o *output) hold() { o.holding = true }

func (o *output) release() {
	for _, item := range o.held {
		o.sink.Put(item)
	}
	o.holding, o.held, o.bytes = false, nil, 0
	o.room.Broadcast()
}

func notice(text string) wire.Item { return wire.Item{Notice: &contracts.AgentNotice{Text: text}} }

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
