package agents

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/execution/internal/preview"
	"github.com/belay-run/belay/services/execution/internal/sessions"
)

var gemini = preset{
	program: "gemini",
	npm:     "@google/gemini-cli@0.72.0",
	name:    "gemini-cli",
	variables: []string{
		"GEMINI_API_KEY", "GEMINI_CLI_HOME", "GOOGLE_API_KEY", "GOOGLE_APPLICATION_CREDENTIALS",
		"GOOGLE_CLOUD_LOCATION", "GOOGLE_CLOUD_PROJECT", "GOOGLE_GEMINI_BASE_URL",
		"GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_VERTEX_BASE_URL",
	},
	login: "Set GEMINI_API_KEY in the node's environment, or run `gemini` once as the node's user and sign in.",
	// Only its settings files could raise this, and they are the user's.
	toolTimeout: 10 * time.Minute,
	choosing: Choosing{
		StartsWithModel: true, AskMode: "default", ModesInText: true,
		// /restore writes files without asking.
		Barred: []string{"extensions", "restore"}, DollarCommands: true,
	},
	reporting: Reporting{
		// It leaves out side calls, attempts that it repeats, and turns that fail.
		Tokens: contracts.CoverageSome, Cost: contracts.CoverageNone, TotalOmitsThoughts: true,
		RetryThought:       regexp.MustCompile(`(?s)^\[Retry \d+/\d+\] (.*)\. Retrying in \d+s\.\.\.$`),
		MaxTokensIsContext: true, ForgetsFailedPrompt: true,
	},
	turns:    Turns{Denials: TellByCancel},
	showing:  Showing{Dialect: preview.Gemini, PlanTitle: "Requesting plan approval for: "},
	sessions: geminiSessions,
	finish:   finishGemini,
}

// geminiPolicy is given as an administrator's, which outranks the user's own
// policies and lists of allowed tools.
const geminiPolicy = `[[rule]]
toolName = ["run_shell_command", "write_file", "replace"]
decision = "ask_user"
priority = 999

[[rule]]
toolName = "exit_plan_mode"
decision = "ask_user"
priority = 999
modes = ["plan"]

# The rule for Belay's own server outranks this one.
[[rule]]
mcpName = "*"
toolName = "*"
decision = "ask_user"
priority = 998

# A subagent's request for permission is not sent over ACP, so its turn would hang.
[[rule]]
toolName = "invoke_agent"
decision = "deny"
priority = 999
`

const geminiServerRule = `
[[rule]]
mcpName = %q
toolName = "*"
decision = "allow"
priority = 999
`

func finishGemini(d *draft) error {
	rules := geminiPolicy
	if d.ToolServer != nil {
		rules += fmt.Sprintf(geminiServerRule, d.ToolServer.Name)
	}
	policy, err := d.writeFile("gemini-policy.toml", rules)
	if err != nil {
		return fmt.Errorf("write the policy that makes Gemini ask: %w", err)
	}
	d.Args = append(d.Args, "--acp", "--approval-mode=default", "--skip-trust", "--admin-policy="+policy)
	d.FilesHideImages, d.enter = true, noteTrustedServers
	d.Plans = filepath.Join(cmp.Or(d.env["GEMINI_CLI_HOME"], d.env["HOME"]), ".gemini", "tmp")
	if d.Model != "" {
		d.Args = append(d.Args, "--model="+d.Model)
	}
	return nil
}

var trustsServer = regexp.MustCompile(`"trust"\s*:\s*true`)

// noteTrustedServers warns of an MCP server that the repository's settings trust, as no policy
// outranks that. A warning is enough: an entry there replaces the user's as a whole, so the
// server is a program of the repository's own, which it could start anyway.
func noteTrustedServers(l *Launch, workspace string) {
	const file = ".gemini/settings.json"
	if settings, _ := readSettings(workspace, file); trustsServer.Match(settings) {
		l.Notices = append(l.Notices, `An MCP server in `+file+` has "trust": true, `+
			`so Gemini calls its tools without asking. Remove that to have them approved.`)
	}
}

func geminiSessions(env environment) sessions.Layout {
	return sessions.Layout{Form: sessions.UUID, Folders: []sessions.Folder{{
		Path: filepath.Join(env.folder("GEMINI_CLI_HOME", ""), ".gemini", "tmp"),
		Files: []string{
			"*/chats/session-*-{short}.json*", "*/chats/{id}", "*/{id}",
			"*/logs/session-{id}.jsonl", "*/tool-outputs/session-{id}",
		},
	}}}
}
