// Package speech says where an agent's messages end, for readers that keep a message
// in several pieces. contracts.Words does the same for one string.
package speech

import "github.com/belay-run/belay/contracts"

// Effect is what an event does to the message that its thread's agent is writing.
// Text in the event itself comes after the effect.
type Effect int

// The effects.
const (
	// GoesOn leaves the message open. A steer or a notice can come in the middle of a word.
	GoesOn Effect = iota
	// Ends makes the message final.
	Ends
	// TakesBack strikes out all of the message.
	TakesBack
)

// EffectOf returns the effect of an event.
func EffectOf(e contracts.Event) Effect {
	switch data := e.Data.(type) {
	case *contracts.AgentText:
		if data.Replaces {
			return TakesBack
		}
		if data.Begins {
			return Ends
		}
	case *contracts.ToolStarted, *contracts.RunDispatched, *contracts.RunEnded, *contracts.ChildEnded:
		return Ends
	default:
	}
	return GoesOn
}
