package story

import (
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/speech"
)

// An editor holds back no more than this. Past it, a retry is marked as on a terminal.
const (
	mostHeldBytes  = 1 << 20
	mostHeldEvents = 50_000
)

// editor keeps a message from being printed while its agent can still take it back.
type editor interface {
	// take returns the events that may be told now.
	take(contracts.Event) []contracts.Event
	// flush returns all that is held.
	flush() []contracts.Event
}

// fairCopy holds the lead's message alone, so that all other news is prompt.
type fairCopy struct {
	lead string
	held []contracts.Event
	size int
	// calls are the lead's open ones. Text that comes meanwhile is a command's output,
	// as the shell agent gives it, and no attempt of a model's.
	calls int
}

func (c *fairCopy) take(e contracts.Event) (due []contracts.Event) {
	if e.Child != c.lead {
		return []contracts.Event{e}
	}
	effect := speech.EffectOf(e)
	if effect == speech.Ends {
		due = c.flush()
	}
	switch data := e.Data.(type) {
	case *contracts.ToolStarted:
		c.calls++
	case *contracts.ToolEnded:
		c.calls = max(c.calls-1, 0)
	case *contracts.AgentText:
		if effect == speech.TakesBack && len(c.held) > 0 {
			e = inPlaceOf(c.flush()[0], e)
		}
		c.held, c.size = append(c.held, e), c.size+len(data.Text)
		if c.calls > 0 || c.size > mostHeldBytes || len(c.held) > mostHeldEvents {
			due = append(due, c.flush()...)
		}
		return due
	default:
	}
	return append(due, e)
}

func (c *fairCopy) flush() []contracts.Event {
	held := c.held
	c.held, c.size = nil, 0
	return held
}

// hindsight holds everything from the start of a message on, so that the order is kept.
type hindsight struct {
	held []contracts.Event
	size int
	// since has, for each thread that is writing a message, where in held that begins.
	since map[string]int
}

func (h *hindsight) take(e contracts.Event) []contracts.Event {
	if start, writing := h.since[e.Child]; writing && speech.EffectOf(e) != speech.GoesOn {
		delete(h.since, e.Child)
		if speech.EffectOf(e) == speech.TakesBack {
			e = inPlaceOf(h.held[start], e)
			for i := start; i < len(h.held); i++ {
				if _, isText := h.held[i].Data.(*contracts.AgentText); isText && h.held[i].Child == e.Child {
					h.held[i].Data = nil
				}
			}
		}
	}
	switch data := e.Data.(type) {
	case *contracts.AgentText:
		if _, writing := h.since[e.Child]; !writing {
			h.since[e.Child] = len(h.held)
		}
		h.size += len(data.Text)
	case *contracts.ToolEnded:
		h.size += len(data.Output)
	default:
	}
	if h.held = append(h.held, e); len(h.since) > 0 && h.size <= mostHeldBytes && len(h.held) <= mostHeldEvents {
		return nil
	}
	return h.flush()
}

func (h *hindsight) flush() []contracts.Event {
	held := slices.DeleteFunc(h.held, func(e contracts.Event) bool { return e.Data == nil })
	h.held, h.size = nil, 0
	clear(h.since)
	return held
}

// inPlaceOf returns a retry as it is told instead of an attempt that never was. If that
// did not begin a message, the part that was told before it has to be marked as void.
func inPlaceOf(attempt, retry contracts.Event) contracts.Event {
	first, isText := attempt.Data.(*contracts.AgentText)
	if again, ok := retry.Data.(*contracts.AgentText); ok && isText && first.Begins && !first.Replaces {
		retry.Data = &contracts.AgentText{Text: again.Text, Begins: true}
	}
	return retry
}
