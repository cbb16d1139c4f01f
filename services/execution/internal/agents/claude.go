package agents

var claude = preset{
	program: "claude-agent-acp",
	npm:     "@agentclientprotocol/claude-agent-acp@0.101.0",
	variables: []string{
		"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL",
		"CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CONFIG_DIR",
	},
	login:  "Set ANTHROPIC_API_KEY in the node's environment, or run `claude-agent-acp --cli auth login` as the node's user.",
	finish: finishClaude,
}

// claudeGatedTools run commands or change files.
var claudeGatedTools = []string{"Bash", "Monitor", "Edit", "Write", "NotebookEdit"}

func finishClaude(d *draft) error {
	// An ask rule beats the user's allow rules in every permission mode.
	options := map[string]any{
		"settings": map[string]any{"permissions": map[string]any{"ask": claudeGatedTools}},
	}
	if d.model != "" {
		options["model"] = d.model
		// Without this, the adapter switches back to the model in the user's settings.
		d.env["ANTHROPIC_MODEL"] = d.model
	}
	d.SessionMeta = map[string]any{"claudeCode": map[string]any{"options": options}}
	// The mode decides for the tools that no rule names, such as MCP tools.
	d.Settings = []Setting{{ID: "mode", Value: "default"}}
	return nil
}
