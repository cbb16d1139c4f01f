package agents

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strconv"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/execution/internal/preview"
	"github.com/belay-run/belay/services/execution/internal/sessions"
)

var claude = preset{
	program: "claude-agent-acp",
	npm:     "@agentclientprotocol/claude-agent-acp@0.101.0",
	name:    "@agentclientprotocol/claude-agent-acp",
	variables: []string{
		"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL",
		"CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CONFIG_DIR",
	},
	login: "Set ANTHROPIC_API_KEY in the node's environment, " +
		"or run `claude-agent-acp --cli auth login` as the node's user.",
	toolTimeout: longestToolTimeout,
	choosing: Choosing{
		StartsWithModel: true, AskMode: "default", SilentEffort: true,
		Barred: []string{
			// These change settings that other threads have too, or what is asked.
			"add-dir", "allowed-tools", "auto-mode-setup", "autocompact", "config", "extra-usage", "hooks", "marketplace",
			"mcp", "permissions", "plugin", "plugins", "sandbox", "settings",
			// These read or reach other sessions, or let others control this one.
			"__remote-workflow", "heapdump", "insights", "list-agents", "peers", "rc", "remote-control", "resume",
			"team-onboarding", "teleport", "tp", "workflow-launch-exec",
		},
	},
	reporting: Reporting{Tokens: contracts.CoverageAll, Cost: contracts.CoverageAll},
	turns:     Turns{Denials: TellBySteer},
	showing: Showing{
		Dialect: preview.Claude, PlanTool: "ExitPlanMode",
		Kinds: map[string]string{"Monitor": "execute", "NotebookEdit": "edit"},
	},
	sessions: claudeSessions,
	finish:   finishClaude,
}

// claudeGatedTools run commands, change files or reach the network, as any MCP tool may.
var claudeGatedTools = []string{"Bash", "Monitor", "Edit", "Write", "NotebookEdit", "WebFetch", "mcp__*"}

// claudeMessages are those of Claude's own messages that the adapter is to pass on.
var claudeMessages = []map[string]string{
	// Each call, the totals and the retries. What the adapter makes of them leaves out
	// subagents, side calls and failed turns.
	{"type": "assistant"},
	{"type": "result"},
	{"type": "rate_limit_event"},
	{"type": "system", "subtype": "api_retry"},
	// What ACP does not say: when it works, what it has in the background, and which session it is in.
	{"type": "system", "subtype": "init"},
	{"type": "system", "subtype": "session_state_changed"},
	{"type": "system", "subtype": "background_tasks_changed"},
	{"type": "conversation_reset"},
}

func finishClaude(d *draft) error {
	// These settings outrank a user's and a repository's.
	options := map[string]any{
		"allowDangerouslySkipPermissions": false,
		"settings": map[string]any{
			// An ask rule beats allow rules in every permission mode, and a PreToolUse hook.
			"permissions": map[string]any{"ask": claudeGatedTools},
			// It does not beat the sandbox.
			"sandbox": map[string]any{"autoAllowBashIfSandboxed": false},
			// A PermissionRequest hook answers in Belay's place, and cannot be turned off alone.
			// Nor can a repository's hooks, without its CLAUDE.md and its deny rules. Managed settings
			// from a parent process cannot add hooks, and give way to an organisation's.
			"disableAllHooks": true,
			// Otherwise a model decides what to allow during a plan.
			"useAutoModeDuringPlan": false,
		},
	}
	if d.Model != "" {
		options["model"] = d.Model
		// Without this, the adapter switches back to the model in the user's settings.
		d.env["ANTHROPIC_MODEL"] = d.Model
	}
	if d.ToolServer != nil {
		d.AsksAboutTools = true // An ask rule can have no exception.
		if err := connectClaude(d); err != nil {
			return err
		}
	}
	own := filepath.Join(d.env.folder("CLAUDE_CONFIG_DIR", ".claude"), "settings.json")
	d.enter = func(l *Launch, workspace string) {
		l.hooksOffIn(workspace, own, ".claude/settings.json", ".claude/settings.local.json")
	}
	// Otherwise each turn is followed by a paid call for a suggestion that no one sees.
	d.env["CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION"] = "false"
	d.SessionMeta = map[string]any{"claudeCode": map[string]any{"options": options, "emitRawSDKMessages": claudeMessages}}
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

func claudeSessions(env environment) sessions.Layout {
	return sessions.Layout{Form: sessions.UUID, Folders: []sessions.Folder{
		{
			Path: env.folder("CLAUDE_CONFIG_DIR", ".claude"),
			Files: []string{
				"projects/*/{id}", "projects/*/{id}.*", "debug/{id}.txt", "file-history/{id}", "image-cache/{id}",
				"session-env/{id}", "tasks/{id}", "todos/{id}-*",
			},
			Named: map[string]string{"slug": "plans/{id}.md"},
		},
		// Images, and the output of background commands.
		{Path: cmp.Or(env["CLAUDE_CODE_TMPDIR"], env["TMPDIR"], "/tmp"), Files: []string{"claude-*/*/{id}"}},
	}}
}
