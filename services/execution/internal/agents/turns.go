package agents

import (
	"encoding/json"
	"fmt"
)

// Turns is how an agent's turns begin, and go on after a denial.
type Turns struct {
	// Denials is how the model comes to hear why a call was denied.
	Denials Telling
	// SaysCleared begins the agent's answer to a command that has started a new
	// conversation, if that is all that it says of it.
	SaysCleared string
}

// Telling is a way to give a model the reason for a denial. ACP's answer to a
// request for permission has no place for one.
type Telling int

const (
	// TellAfterTurn sends another prompt once the turn is over. That suits any agent,
	// and is at once for one whose turn ends with the denial.
	TellAfterTurn Telling = iota
	// TellBySteer steers the turn as soon as none of its calls is open.
	TellBySteer
	// TellByCancel cancels the turn, which would go on, and then sends another prompt.
	TellByCancel
	// TellNothing is for an agent that has no model.
	TellNothing
)

func (d *draft) turns(preset string) error {
	switch preset {
	case "claude":
		d.Denials = TellBySteer
		return d.followClaude()
	case "gemini":
		d.Denials = TellByCancel
	case "qwen":
		d.SaysCleared = "Context cleared."
	case "shell":
		d.Denials = TellNothing
	}
	return nil
}

// followClaude asks the adapter for those of Claude's own messages that say what ACP
// does not: when it works, what it has in the background, and which session it is in.
func (d *draft) followClaude() error {
	const key = "emitRawSDKMessages"
	meta, _ := d.SessionMeta["claudeCode"].(map[string]any)
	var filters []any
	earlier, err := json.Marshal(meta[key])
	if err == nil {
		err = json.Unmarshal(earlier, &filters)
	}
	if err != nil {
		return fmt.Errorf("add to Claude's %s: %w", key, err)
	}
	for _, subtype := range []string{"init", "session_state_changed", "background_tasks_changed"} {
		filters = append(filters, map[string]any{"type": "system", "subtype": subtype})
	}
	meta[key] = append(filters, map[string]any{"type": "conversation_reset"})
	return nil
}
