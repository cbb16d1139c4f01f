package agents

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/execution/internal/preview"
	"github.com/belay-run/belay/services/execution/internal/sessions"
)

var opencode = preset{
	program: "opencode",
	npm:     "opencode-ai@1.19.5",
	name:    "OpenCode",
	variables: []string{
		"OPENCODE_API_KEY", "OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR", opencodeConfigVariable,
		// opencode keeps its settings, logins and sessions in the XDG folders.
		"XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME",
	},
	login: "Run `opencode auth login` as the node's user, or name your provider's key variable " +
		"under the agent's `pass_env`. For one of opencode's free hosted models, choose it by name.",
	toolTimeout: longestToolTimeout,
	choosing:    Choosing{AskMode: opencodeMode, NoModel: "unknown/unknown", InlineShell: "!`"},
	// It leaves out titles.
	reporting: Reporting{Tokens: contracts.CoverageSome, Cost: contracts.CoverageSome, CountsEachCall: true},
	showing:   Showing{Dialect: preview.Opencode, DirArgument: "workdir"},
	sessions:  opencodeSessions,
	finish:    finishOpencode,
}

const (
	opencodeConfigVariable = "OPENCODE_CONFIG_CONTENT"

	// opencodeMode names an opencode agent of our own, which the plugin defines.
	opencodeMode = "belay"
)

//go:embed opencode.js
var opencodePlugin string

// opencodeReports is the part of the plugin that reports on the model.
//
//go:embed opencode-reports.js
var opencodeReports string

func finishOpencode(d *draft) error {
	plugin, err := d.writeFile("opencode-plugin.mjs", opencodePlugin+opencodeReports)
	if err != nil {
		return fmt.Errorf("write the plugin that makes opencode ask: %w", err)
	}
	// Before it loads a plugin, it tries to install a package that ours does not need. With
	// no way to npm that takes minutes. The plugin keeps these from the agent's commands.
	borrowed := []string{}
	for _, pair := range [][2]string{{"npm_config_fetch_retries", "0"}, {"npm_config_fetch_timeout", "15000"}} {
		if name := pair[0]; d.env[name] == "" {
			d.env[name], borrowed = pair[1], append(borrowed, name)
		}
	}
	merged, err := opencodeConfig(d, plugin, borrowed)
	if err != nil {
		return fmt.Errorf(notAnObject, opencodeConfigVariable, err)
	}
	d.env[opencodeConfigVariable] = merged
	// It talks to itself over HTTP.
	d.env.bypassProxy("127.0.0.1", "localhost", "::1")
	// Its log is one for all sessions, and by default has each command.
	d.env["OPENCODE_LOG_LEVEL"] = cmp.Or(d.env["OPENCODE_LOG_LEVEL"], "WARN")
	d.Args = append(d.Args, "acp")
	d.ProgressMeansDescribed = true
	return nil
}

// opencodeConfig adds the plugin to the user's configuration.
func opencodeConfig(d *draft, plugin string, borrowed []string) (string, error) {
	config, err := parseObject([]byte(strings.TrimSpace(d.env[opencodeConfigVariable])))
	if err != nil {
		return "", err
	}
	options := map[string]any{"mode": opencodeMode, "tools": []string{}, "borrowed": borrowed}
	if d.Model != "" {
		// The name stays out of the configuration, where opencode would expand any {file:…} or {env:…} in it.
		options["ownModel"] = strings.HasPrefix(d.Model, "opencode/")
	}
	if s := d.ToolServer; s != nil {
		options["tools"] = s.toolNames("%s_%s")
		// Commands can read this configuration, so the server and its secret come
		// with the session. It takes its time-out from this disabled entry of the same name.
		const entry = `{"type":"local","command":["false"],"enabled":false,"timeout":%d}`
		if err := setMember(config, "mcp", s.Name, fmt.Sprintf(entry, d.ToolTimeout.Milliseconds())); err != nil {
			return "", err
		}
	}
	// Should the plugin not run, an agent of our name that a repository defines must not
	// take its place. "mode" is the old name of "agent", and is laid over it.
	for _, key := range []string{"agent", "mode"} {
		if err := setMember(config, key, opencodeMode, `{"disable":true}`); err != nil {
			return "", err
		}
	}
	// Its copies of the workspace's files belong to no session, and so would outlast the thread.
	config["snapshot"] = json.RawMessage("false")
	var plugins []any
	if config["plugin"] != nil {
		if err := json.Unmarshal(config["plugin"], &plugins); err != nil {
			return "", fmt.Errorf(`"plugin": %w`, err)
		}
	}
	address := url.URL{Scheme: "file", Path: plugin}
	config["plugin"], _ = json.Marshal(append(plugins, []any{address.String(), options})) // It is all plain data.
	merged, err := json.Marshal(config)
	return string(merged), err
}

func opencodeSessions(env environment) sessions.Layout {
	return sessions.Layout{Form: `ses_\w{26}`, Folders: []sessions.Folder{{
		Path:      filepath.Join(env.folder("XDG_DATA_HOME", ".local/share"), "opencode"),
		Files:     []string{"storage/session_diff/{id}.json"},
		Databases: []string{"opencode*.db"},
		Aside:     map[string]string{"outputPath": "tool-output/{id}"},
	}}}
}
