package agents

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/execution/internal/preview"
	"github.com/belay-run/belay/services/execution/internal/sessions"
)

var codex = preset{
	program:   "codex-acp",
	npm:       "@zed-industries/codex-acp@0.16.0",
	name:      "codex-acp",
	variables: []string{"CODEX_API_KEY", "CODEX_HOME", "OPENAI_API_KEY", "OPENAI_BASE_URL"},
	login: "Run `npx @openai/codex login` as the node's user; " +
		"for a key, add `--with-api-key` and give the key on standard input.",
	toolTimeout: longestToolTimeout,
	choosing:    Choosing{StartsWithModel: true},
	reporting: Reporting{
		Tokens: contracts.CoverageNone, Cost: contracts.CoverageNone,
		RetryLog: regexp.MustCompile(`Handled error during turn: Reconnecting.* Some\("(.*)"\)`),
	},
	showing:  Showing{Dialect: preview.Codex},
	sessions: codexSessions,
	finish:   finishCodex,
}

func finishCodex(d *draft) error {
	d.Args = append(d.Args,
		"-c", `approval_policy="untrusted"`,
		// The other reviewer is a model.
		"-c", `approvals_reviewer="user"`,
		// With unified exec, the model can type further commands into a shell
		// that was approved once.
		"-c", "features.unified_exec=false",
		// A subagent's request for permission is not sent over ACP, so it would wait for ever.
		"-c", "features.multi_agent=false",
	)
	home := d.env.folder("CODEX_HOME", ".codex")
	d.enter = func(l *Launch, workspace string) {
		limitCodexHooks(l, workspace, home)
		l.Args = append(l.Args, codexDistrust(workspace)...)
	}
	if d.Model != "" {
		d.Args = append(d.Args, "-c", "model="+tomlString(d.Model))
	}
	if d.ToolServer != nil {
		connectCodex(d)
	}
	return nil
}

// codexApprovingHook matches the quoted key under which a user's configuration says that it
// trusts a PermissionRequest hook. Codex runs no hook of a user's or a plugin's without that.
var codexApprovingHook = regexp.MustCompile(`"(?:[^"\\\n]|\\.)*:permission_request:\d+:\d+"|` +
	`'[^'\n]*:permission_request:\d+:\d+'`)

// limitCodexHooks turns off those of the user's hooks that could answer in Belay's place.
// A repository's go with its .codex folder.
func limitCodexHooks(l *Launch, workspace, home string) {
	l.hooksOffIn(workspace, ".codex/hooks.json", ".codex/config.toml")
	settings, err := readSettings(workspace, filepath.Join(home, "config.toml"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		l.Args = append(l.Args, "-c", "features.hooks=false")
		l.Notices = append(l.Notices, fmt.Sprintf("None of Codex's hooks run, "+
			"as Belay cannot tell which could approve a call in its place: %v.", err))
		return
	}
	keys := codexApprovingHook.FindAllString(string(settings), -1)
	slices.Sort(keys)
	if len(keys) > 0 {
		const off = "={enabled=false}"
		l.Args = append(l.Args, "-c", "hooks.state={"+strings.Join(slices.Compact(keys), off+",")+off+"}")
		l.Notices = append(l.Notices, "Codex's PermissionRequest hooks do not run, "+
			"as one could approve a call in Belay's place. The user's other hooks do: deny calls in a PreToolUse hook.")
	}
}

// codexDistrust keeps Codex from reading the .codex folders of a workspace and of the
// repository around it. No setting outranks a rule there that allows a command.
func codexDistrust(workspace string) []string {
	resolved, _ := filepath.EvalSymlinks(workspace) // Codex cannot start in a folder that is not there.
	var projects []string
	for _, dir := range []string{workspace, resolved} {
		for ; filepath.IsAbs(dir); dir = filepath.Dir(dir) {
			project := tomlString(dir) + `={trust_level="untrusted"}`
			if slices.Contains(projects, project) {
				break
			}
			projects = append(projects, project)
		}
	}
	return []string{"-c", "projects={" + strings.Join(projects, ",") + "}"}
}

// connectCodex declares the server in the configuration, because one that comes
// with a session can have neither a time-out nor the right to run without asking.
func connectCodex(d *draft) {
	s := d.ToolServer
	args := make([]string, len(s.Args))
	for i, arg := range s.Args {
		args[i] = tomlString(arg)
	}
	server := fmt.Sprintf(`command=%s,args=[%s],env_vars=[%s],tool_timeout_sec=%.3f,default_tools_approval_mode="approve"`,
		tomlString(s.Command), strings.Join(args, ","), tomlString(s.SecretName), d.ToolTimeout.Seconds())
	d.Args = append(d.Args,
		"-c", "mcp_servers."+s.Name+"={"+server+"}",
		// Unlike a list of variables to exclude, this adds to the user's own policy.
		"-c", fmt.Sprintf(`shell_environment_policy.set.%s=""`, s.SecretName),
	)
	d.env[s.SecretName], d.ToolServer = s.Secret, nil
}

// tomlString uses JSON's escapes, all of which TOML has too.
func tomlString(text string) string {
	quoted, _ := json.Marshal(text) // A string always encodes.
	return string(quoted)
}

func codexSessions(env environment) sessions.Layout {
	const uuidV7 = `[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}`
	return sessions.Layout{Form: uuidV7, Folders: []sessions.Folder{{
		Path: env.folder("CODEX_HOME", ".codex"),
		Files: []string{
			"sessions/*/*/*/rollout-*-{id}.jsonl*", "archived_sessions/rollout-*-{id}.jsonl*", "shell_snapshots/{id}.*",
		},
		Databases: []string{"*.sqlite"},
	}}}
}
