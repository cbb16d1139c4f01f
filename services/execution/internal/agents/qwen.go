package agents

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/execution/internal/preview"
	"github.com/belay-run/belay/services/execution/internal/sessions"
)

var qwen = preset{
	program: "qwen",
	npm:     "@qwen-code/qwen-code@0.24.4",
	name:    "qwen-code",
	variables: []string{
		"BAILIAN_CODING_PLAN_API_KEY", "DASHSCOPE_API_KEY", "OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_MODEL",
		"QWEN_HOME", qwenSystemVariable,
	},
	login: "Set OPENAI_API_KEY, OPENAI_BASE_URL and OPENAI_MODEL in the node's environment, " +
		"or run `qwen` once as the node's user and use /auth.",
	// A server that comes with a session cannot have another.
	toolTimeout: 10 * time.Minute,
	choosing: Choosing{
		StartsWithModel: true, MayIgnoreModel: true, AskMode: "default",
		// Its ids name the kind of provider too, as in "large(openai)".
		ModelName: regexp.MustCompile(`^(?:\$runtime\|[^|]*\|)?(.+)\([a-z-]+\)$`),
		Barred: []string{
			// These write the settings or the memory of the node's user, as /model and /effort do.
			"approval-mode", "auth", "config", "connect", "dir", "directory", "effort", "extensions", "hooks", "import-config",
			"language", "mcp", "model", "output-style", "permissions", "remember", "settings", "trust",
			// These read other sessions, or change the program.
			"continue", "doctor", "insight", "resume", "update",
		},
	},
	// It leaves out side calls, and attempts that it repeats.
	reporting: Reporting{
		Tokens: contracts.CoverageSome, Cost: contracts.CoverageNone, MaxTokensIsContext: true, OutputCap: 64_000,
	},
	turns: Turns{SaysCleared: "Context cleared."},
	showing: Showing{
		Dialect: preview.Qwen, DirArgument: "directory",
		// Its first option goes back to the mode before the plan, which may be one that never asks.
		PlanTool: "exit_plan_mode", PlanOption: "proceed_once",
	},
	sessions: qwenSessions,
	finish:   finishQwen,
}

const qwenSystemVariable = "QWEN_CODE_SYSTEM_SETTINGS_PATH"

func finishQwen(d *draft) error {
	usual := "/etc/qwen-code/settings.json"
	if runtime.GOOS == "darwin" {
		usual = "/Library/Application Support/QwenCode/settings.json"
	}
	system := cmp.Or(d.env[qwenSystemVariable], usual)
	settings, err := qwenSettings(d, system)
	if err != nil {
		return err
	}
	// The settings differ between launches, so the file is named by them, and none replaces another's.
	name := fmt.Sprintf("qwen-settings-%.6x.json", sha256.Sum256([]byte(settings)))
	if d.env[qwenSystemVariable], err = d.writeFile(name, settings); err != nil {
		return fmt.Errorf("write the settings that make Qwen Code ask: %w", err)
	}
	own := filepath.Join(d.env.folder("QWEN_HOME", ".qwen"), "settings.json")
	d.enter = func(l *Launch, workspace string) { l.hooksOffIn(workspace, system, own, ".qwen/settings.json") }
	d.Args = append(d.Args, "--acp", "--approval-mode=default")
	d.env["QWEN_CODE_MCP_TOOL_IDLE_TIMEOUT_MS"] = "0"
	if d.Model != "" {
		d.Args = append(d.Args, "--model="+d.Model)
	}
	return nil
}

// qwenSettings are given as the system's, which outrank a user's and a repository's.
// They take the place of the machine's own at path, and so start from those.
func qwenSettings(d *draft, path string) (string, error) {
	own, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("read Qwen Code's system settings: %w", err)
	}
	var allowed []string
	if d.ToolServer != nil {
		allowed = d.ToolServer.toolNames("mcp__%s__%s")
	}
	settings, err := parseObject(own)
	if err == nil {
		err = errors.Join(
			// An ask rule beats allow rules. "Edit" stands for every tool that writes.
			addToList(settings, "permissions", "ask", "Shell", "Monitor", "Edit", "WebFetch"),
			addToList(settings, "permissions", "ask", qwenOtherServers(d.ToolServer)...),
			addToList(settings, "permissions", "allow", allowed...),
			// Belay would not hear of a subagent.
			addToList(settings, "permissions", "deny", "Agent"),
			// Otherwise the model must search for an MCP tool before it can call it.
			addToList(settings, "tools", "visible", allowed...),
		)
	}
	if err != nil {
		return "", fmt.Errorf(notAnObject, path, err)
	}
	// A PermissionRequest hook answers in Belay's place, and cannot be turned off alone.
	// Nor can a repository's hooks, except by a distrust that drops its QWEN.md and all MCP servers.
	settings["disableAllHooks"] = json.RawMessage("true")
	merged, err := json.Marshal(settings)
	return string(merged), err
}

// qwenOtherServers returns rules that match the tools of every MCP server but own, or one
// whose name goes on from that with underscores. A rule can have no exception, and a star
// only at its end, so there is one for each way in which a name can first differ.
//
// The driver cannot allow own's tools instead: in a plan, Qwen Code refuses all that ask.
func qwenOtherServers(own *ToolServer) (rules []string) {
	if own == nil {
		return []string{"mcp__*"}
	}
	// Qwen Code puts an underscore for any other character.
	const alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"
	name := own.Name + "__"
	for i, next := range name {
		for _, other := range alphabet {
			if other != next {
				rules = append(rules, "mcp__"+name[:i]+string(other)+"*")
			}
		}
	}
	return rules
}

func qwenSessions(env environment) sessions.Layout {
	return sessions.Layout{Form: sessions.UUID, Folders: []sessions.Folder{{
		Path: env.folder("QWEN_HOME", ".qwen"),
		Files: []string{
			"projects/*/chats/{id}.*", "debug/{id}.txt", "file-history/{id}", "plans/{id}.md", "todos/{id}.json",
		},
		Aside: map[string]string{"outputFiles": "tmp/*/{id}"},
	}}}
}
