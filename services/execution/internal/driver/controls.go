package driver

import (
	"encoding/json"
	"slices"
	"strings"
)

// A control is one thing that a session can be set to: its model, its effort or its mode.
type control struct {
	// option is the id of its configuration option. It is empty if the agent has none,
	// and is set by a method of its own or not at all.
	option  string
	current string
	values  []string
}

func (c control) has(value string) bool { return slices.Contains(c.values, value) }

// controls are those of one session, in the agent's own words.
type controls struct {
	model, effort, mode control
	// modePrefix has been taken off the id of each mode.
	modePrefix string
}

// wellKnownMode begins the ids that GitHub Copilot gives its modes, such as "…#plan".
const wellKnownMode = "https://agentclientprotocol.com/protocol/session-modes#"

// shortenModes gives those the names that other agents use.
func (cs *controls) shortenModes() {
	cs.mode.current = strings.TrimPrefix(cs.mode.current, wellKnownMode)
	for i, id := range cs.mode.values {
		if name, long := strings.CutPrefix(id, wellKnownMode); long {
			cs.mode.values[i], cs.modePrefix = name, wellKnownMode
		}
	}
}

// read takes what it finds in an answer about a session, or in an update. What has
// another shape is left out, as an agent may have options of any type.
func (cs *controls) read(said json.RawMessage) {
	var s struct {
		ConfigOptions []struct {
			ID, Category, CurrentValue string
			// Options are values, or groups of them.
			Options []struct {
				Value   string
				Options []struct{ Value string }
			}
		}
		Models *struct {
			CurrentModelID  string
			AvailableModels []struct{ ModelID string }
		}
		Modes *struct {
			CurrentModeID  string
			AvailableModes []struct{ ID string }
		}
		CurrentModeID string
	}
	_ = json.Unmarshal(said, &s)
	defer cs.shortenModes()

	if s.Models != nil {
		cs.model = control{current: s.Models.CurrentModelID}
		for _, m := range s.Models.AvailableModels {
			cs.model.values = append(cs.model.values, m.ModelID)
		}
	}
	if s.Modes != nil {
		cs.mode = control{current: s.Modes.CurrentModeID}
		for _, m := range s.Modes.AvailableModes {
			cs.mode.values = append(cs.mode.values, m.ID)
		}
	}
	if s.CurrentModeID != "" {
		cs.mode.current = s.CurrentModeID
	}
	if s.ConfigOptions == nil {
		return
	}
	// The list is complete, and another model may have no effort.
	cs.effort = control{}
	// The first of a category is the main one.
	for _, o := range slices.Backward(s.ConfigOptions) {
		c := control{option: o.ID, current: o.CurrentValue}
		for _, choice := range o.Options {
			if choice.Value != "" {
				c.values = append(c.values, choice.Value)
			}
			for _, member := range choice.Options {
				c.values = append(c.values, member.Value)
			}
		}
		switch {
		case o.Category == "model", o.ID == "model":
			cs.model = c
		case o.Category == "thought_level", o.ID == "effort", o.ID == "reasoning_effort":
			cs.effort = c
		case o.Category == "mode", o.ID == "mode":
			cs.mode = c
		}
	}
}
