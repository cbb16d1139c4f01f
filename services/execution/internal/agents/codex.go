package agents

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"mvdan.cc/sh/v3/syntax"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/execution/internal/codexrelay"
	"github.com/belay-run/belay/services/execution/internal/preview"
	"github.com/belay-run/belay/services/execution/internal/sessions"
)

var codex = preset{
	program:   "codex-acp",
	npm:       "@agentclientprotocol/codex-acp@2.13.0",
	name:      "@agentclientprotocol/codex-acp",
	variables: []string{"CODEX_API_KEY", "CODEX_HOME", "OPENAI_API_KEY", "OPENAI_BASE_URL"},
	login: "Run `codex-acp cli login` as the node's user; " +
		"for a key, add `--with-api-key` and give the key on standard input.",
	toolTimeout: longestToolTimeout,
	choosing: Choosing{
		StartsWithModel: true, AskMode: "default", EchoesTitle: true,
		Barred: []string{
			// This begins turns that no run owns.
			"goal",
			// These leave words where a thread's erasure would not find them. A review is a subagent, too.
			"rename", "review", "review-branch", "review-commit",
		},
	},
	reporting: Reporting{Tokens: contracts.CoverageSome, Cost: contracts.CoverageNone},
	showing:   Showing{Dialect: preview.Codex},
	sessions:  codexSessions,
	finish:    finishCodex,
}

// codexFreeTools read, wait or speak. The hook asks about any other, also one that a later version adds.
var codexFreeTools = []string{
	"clockcurr_time", "clocksleep", "list_mcp_resource_templates", "list_mcp_resources", "request_user_input",
	"request_user_input_async", "send_message_to_user_async", "tool_search", "update_plan", "view_image",
}

func finishCodex(d *draft) error {
	if filepath.Base(d.Args[0]) == d.preset.program && len(d.Args) > 1 {
		return errors.New("codex-acp takes no arguments: take them out of the agent's `command`, " +
			`and give its settings under ` + "`env`" + `, as in CODEX_CONFIG: '{"model_verbosity": "low"}'`)
	}
	settings, err := readCodexSettings(d.env["CODEX_CONFIG"])
	if err != nil {
		return err
	}
	maps.Copy(settings.table("features"), table{
		"hooks": true,
		// With a terminal, the model can type further commands into a shell that was approved once.
		"unified_exec_tty": false,
		// Plugins are fetched at each start, and a goal begins turns that no run owns.
		"plugins": false, "goals": false,
		// A subagent has a session of its own, which a thread's erasure would not find.
		"multi_agent_v2": false,
	})
	settings.table("agents")["enabled"] = false
	// Otherwise a first turn goes without the tools of an MCP server that takes over a second to start.
	settings["mcp_optional_startup_grace_ms"] = cmp.Or(settings["mcp_optional_startup_grace_ms"], any(0))
	if d.Model != "" {
		settings["model"] = d.Model
	}
	if d.sandbox != nil {
		// Inside Belay's, its own makes approved commands fail.
		settings["sandbox_mode"] = "danger-full-access"
		delete(settings, "default_permissions")
	}
	d.limitCodexHooks(settings)
	d.enter = func(l *Launch, workspace string) {
		for _, file := range []string{".codex/hooks.json", ".codex/config.toml"} {
			if text, _ := readSettings(workspace, file); definesHook.Match(text) {
				l.Notices = append(slices.Clip(l.Notices), "The hooks in "+file+" run only if Codex's "+
					"own settings trust them at this path. Repeat what they deny as Belay's approval rules.")
			}
		}
	}

	// The adapter's command `cli` runs the Codex that came with it.
	relay := codexrelay.Config{Command: slices.Concat([]string{d.Path}, d.Args[1:], []string{"cli"})}
	if own := d.env["CODEX_PATH"]; own != "" {
		relay.Command = []string{own}
	}
	if d.ToolServer != nil {
		relay.ToolServer = d.ToolServer.Name
		if err := hookCodex(d, settings); err != nil {
			return err
		}
		connectCodex(d, settings)
	}
	// The adapter gives its settings only to sessions, and these count before there is one.
	for _, key := range []string{"features", "hooks", "openai_base_url", "chatgpt_base_url"} {
		if value := settings[key]; value != nil {
			relay.Settings = append(relay.Settings, "-c", key+"="+inlineTOML(value))
		}
	}
	// So the hook is listed only if the relay is in place.
	delete(settings, "hooks")
	d.env["CODEX_CONFIG"], d.env[codexrelay.Variable] = asJSON(settings), asJSON(relay)
	d.env["CODEX_PATH"], err = os.Executable()
	return err
}

// A table is a part of Codex's settings.
type table = map[string]any

type codexSettings table

// table returns the one under a row of keys, which takes the place of anything else there.
func (s codexSettings) table(keys ...string) table {
	at := table(s)
	for _, key := range keys {
		if _, ok := at[key].(table); !ok {
			at[key] = table{}
		}
		at = at[key].(table)
	}
	return at
}

// readCodexSettings takes dotted keys apart. Codex would apply those and whole tables in any order.
func readCodexSettings(text string) (codexSettings, error) {
	var given table
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&given); err != nil && text != "" {
		return nil, fmt.Errorf(notAnObject, "CODEX_CONFIG", err)
	}
	settings := codexSettings{}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		path := strings.Split(key, ".")
		settings.table(path[:len(path)-1]...)[path[len(path)-1]] = given[key]
	}
	return settings, nil
}

// hookCodex adds Belay's hook, with the hash by which Codex knows that someone trusts it.
func hookCodex(d *draft, settings codexSettings) error {
	var words []string
	for _, arg := range append([]string{d.ToolServer.Command}, d.ToolServer.HookArgs...) {
		word, err := syntax.Quote(arg, syntax.LangPOSIX)
		if err != nil {
			return fmt.Errorf("a shell cannot name Belay's program: move it to a plainer path: %w", err)
		}
		words = append(words, word)
	}
	// Codex goes on with the call unless a hook exits with 2 and has said why, and when its time is up.
	command := strings.Join(words, " ") + ` || { [ $? = 2 ] || echo "Belay's hook has failed" >&2; exit 2; }`
	const century = 100 * 365 * 24 * 60 * 60
	handlers := []any{table{"type": "command", "command": command, "timeout": century, "async": false}}
	hash := sha256.Sum256([]byte(asJSON(table{"event_name": "pre_tool_use", "hooks": handlers})))

	hooks := settings.table("hooks")
	others, _ := hooks["PreToolUse"].([]any)
	hooks["PreToolUse"] = append(others, table{"hooks": handlers})
	key := fmt.Sprintf("/<session-flags>/config.toml:pre_tool_use:%d:0", len(others))
	settings.table("hooks", "state")[key] = table{"enabled": true, "trusted_hash": fmt.Sprintf("sha256:%x", hash)}

	d.Hook = &Hook{Command: command, Free: slices.Clone(codexFreeTools)}
	for _, tool := range d.ToolServer.toolNames("mcp__%s__%s") {
		d.Hook.Free = append(d.Hook.Free, strings.ReplaceAll(tool, "-", "_"))
	}
	return nil
}

// limitCodexHooks turns off those of the user's hooks that could answer in Belay's place when Codex asks
// by itself. The others stay trusted in a thread's own HOME, though Codex knows a hook by its file's path.
func (d *draft) limitCodexHooks(settings codexSettings) {
	home := d.env.folder("CODEX_HOME", ".codex")
	var own struct {
		Hooks struct{ State map[string]table }
	}
	_ = toml.Unmarshal(readOwn(home, "config.toml"), &own) // To complain is Codex's part.
	resolved, _ := filepath.EvalSymlinks(home)             // Without the folder, there are no hooks.
	approving := false
	for key, state := range own.Hooks.State {
		for _, folder := range []string{home, resolved} {
			if rest, inHome := strings.CutPrefix(key, folder+"/"); inHome && d.sandbox != nil {
				key = filepath.Join(d.sandbox.Home, ".codex", rest)
				maps.Copy(settings.table("hooks", "state", key), state)
				break
			}
		}
		if strings.Contains(key, ":permission_request:") {
			settings.table("hooks", "state", key)["enabled"], approving = false, true
		}
	}
	if approving {
		d.Notices = append(d.Notices, "Codex's PermissionRequest hooks do not run, "+
			"as one could approve a call in Belay's place. The user's other hooks do: deny calls in a PreToolUse hook.")
	}
}

// connectCodex declares the server in the configuration, because one that comes
// with a session can have neither a time-out nor the right to run without asking.
func connectCodex(d *draft, settings codexSettings) {
	s := d.ToolServer
	settings.table("mcp_servers")[s.Name] = table{
		"command": s.Command, "args": s.Args, "env_vars": []string{s.SecretName}, "enabled": true,
		"tool_timeout_sec": d.ToolTimeout.Seconds(), "default_tools_approval_mode": "approve",
	}
	// Unlike a list of variables to exclude, this adds to the user's own policy.
	settings.table("shell_environment_policy", "set")[s.SecretName] = ""
	d.env[s.SecretName], d.ToolServer = s.Secret, nil
}

// asJSON has sorted keys, no spaces and no needless escapes, as Codex's own has.
func asJSON(value any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // It is made of what JSON has.
	return strings.TrimSuffix(text.String(), "\n")
}

// inlineTOML spells all but tables and lists as JSON does, whose escapes TOML has too.
func inlineTOML(value any) string {
	var parts []string
	switch value := value.(type) {
	case table:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			parts = append(parts, asJSON(key)+"="+inlineTOML(value[key]))
		}
		return "{" + strings.Join(parts, ",") + "}"
	case []any:
		for _, member := range value {
			parts = append(parts, inlineTOML(member))
		}
		return "[" + strings.Join(parts, ",") + "]"
	}
	return asJSON(value)
}

func codexSessions(env environment) sessions.Layout {
	const uuidV7 = `[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}`
	return sessions.Layout{Form: uuidV7, Folders: []sessions.Folder{{
		Path: env.folder("CODEX_HOME", ".codex"),
		Files: []string{
			"sessions/*/*/*/rollout-*-{id}.jsonl*", "archived_sessions/rollout-*-{id}.jsonl*", "shell_snapshots/{id}.*",
			"thread-writer-locks/{id}.lock",
		},
		Databases: []string{"*.sqlite"},
	}}}
}
