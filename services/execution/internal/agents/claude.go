package agents

import (
	"fmt"
	"strconv"
)

var claude = preset{
	program: "claude-agent-acp",
	npm:     "@agentclientprotocol/claude-agent-acp@0.101.0",
	variables: []string{
		"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL",
		"CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CONFIG_DIR",
	},
	login:       "Set ANTHROPIC_API_KEY in the node's environment, or run `claude-agent-acp --cli auth login` as the node's user.",
	toolTimeout: longestToolTimeout,
	finish:      finishClaude,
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
	if d.ToolServer != nil {
		options["allowedTools"] = d.ToolServer.toolNames("mcp__%s__%s")
		if err := connectClaude(d); err != nil {
			return err
		}
	}
	d.SessionMeta = map[string]any{"claudeCode": map[string]any{"options": options}}
	// The mode decides for the tools that no rule names, such as MCP tools.
	d.Settings = []Setting{{ID: "mode", Value: "default"}}
	return nil
}

func connectClaude(d *draft) error {
	d.env["MCP_TOOL_TIMEOUT"] = strconv.FormatInt(d.ToolTimeout.Milliseconds(), 10)
	d.env["CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT"] = "0"

	// The adapter hands a session's servers to Claude as an argument, so the
	// declaration only names the variable that has the secret.
	server := *d.ToolServer
	d.env[server.SecretName], server.Secret = server.Secret, "${"+server.SecretName+"}"
	d.ToolServer = &server

	// Claude runs this script before each command. There can be only one.
	const script = "CLAUDE_ENV_FILE"
	if d.env[script] != "" {
		return nil
	}
	path, err := d.writeFile("claude-env.sh", "unset "+server.SecretName+"\n")
	if err != nil {
		return fmt.Errorf("write the script that keeps Belay's token from Claude's commands: %w", err)
	}
	d.env[script] = path
	return nil
}
