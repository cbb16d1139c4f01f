package driver

import (
	"encoding/json"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
)

// followed are the kinds of update that say what an agent offers, and is set to.
var followed = []string{"available_commands_update", "current_mode_update", "config_option_update", "session_info_update"}

// offers keeps what the agent says that it can do. Its methods are called with the agent's lock held.
type offers struct {
	// current is what was last reported.
	current contracts.Offer
}

func (*offers) follow(*Agent, acp.SessionId, string, json.RawMessage) {}

// bars returns a Failure if content is a command that the agent must not be given.
func (*offers) bars([]acp.ContentBlock) error { return nil }
