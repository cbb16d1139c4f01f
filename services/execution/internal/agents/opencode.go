package agents

import (
	"encoding/json"
	"fmt"
	"strings"
)

var opencode = preset{
	program: "opencode",
	npm:     "opencode-ai@1.19.5",
	variables: []string{
		"OPENCODE_API_KEY", "OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR", opencodeConfigVariable,
		// opencode keeps its settings, logins and sessions in the XDG folders.
		"XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME",
	},
	login:       "Run `opencode auth login` as the node's user, or name your provider's key variable under the agent's `pass_env`.",
	toolTimeout: longestToolTimeout,
	finish:      finishOpencode,
}

const (
	opencodeConfigVariable = "OPENCODE_CONFIG_CONTENT"

	// opencodeMode names an opencode agent of our own, since an agent's
	// permissions outrank the global ones and nobody has settings for this one.
	opencodeMode = "belay"

	// The last rule that matches wins. Subagents are denied because they have
	// permissions of their own, and hang when one of those says to ask.
	opencodeRules = `"*":"ask","read":{"*":"allow","*.env":"ask","*.env.*":"ask"},"task":"deny"`
)

func finishOpencode(d *draft) error {
	merged, err := opencodeConfig(d)
	if err != nil {
		return fmt.Errorf("%s must be a JSON object without comments, so that Belay can add its permissions: %w", opencodeConfigVariable, err)
	}
	d.env[opencodeConfigVariable] = merged
	d.Args = append(d.Args, "acp")
	d.ProgressMeansDescribed = true
	// A restored session may come back in another mode.
	d.Settings = []Setting{{ID: "mode", Value: opencodeMode}}
	// The model stays out of the configuration, where opencode would expand
	// any {file:…} or {env:…} in its name.
	d.chooseModelBySetting()
	return nil
}

// opencodeConfig adds our mode to the user's configuration, and makes it the default.
func opencodeConfig(d *draft) (string, error) {
	config, err := parseObject([]byte(strings.TrimSpace(d.env[opencodeConfigVariable])))
	if err != nil {
		return "", err
	}
	rules := opencodeRules
	if s := d.ToolServer; s != nil {
		for _, name := range s.toolNames("%s_%s") {
			rules += fmt.Sprintf(`,%q:"allow"`, name)
		}
		// Commands can read this configuration, so the server and its secret come
		// with the session. It takes its time-out from this idle namesake.
		namesake := fmt.Sprintf(`{"type":"local","command":["false"],"enabled":false,"timeout":%d}`, d.ToolTimeout.Milliseconds())
		if err := setMember(config, "mcp", s.Name, namesake); err != nil {
			return "", err
		}
	}
	// "mode" is the old name of "agent", and is laid over it.
	for _, key := range []string{"agent", "mode"} {
		if err := setMember(config, key, opencodeMode, `{"mode":"primary","permission":{`+rules+`}}`); err != nil {
			return "", err
		}
	}
	config["default_agent"] = json.RawMessage(`"` + opencodeMode + `"`)
	merged, err := json.Marshal(config)
	return string(merged), err
}

// setMember sets config[key][name] to a JSON value.
func setMember(config map[string]json.RawMessage, key, name, value string) error {
	members, err := parseObject(config[key])
	if err != nil {
		return fmt.Errorf("%q: %w", key, err)
	}
	members[name] = json.RawMessage(value)
	config[key], err = json.Marshal(members)
	return err
}

// parseObject leaves the values raw, as the order of their keys has meaning to opencode.
func parseObject(data []byte) (map[string]json.RawMessage, error) {
	object := make(map[string]json.RawMessage)
	if len(data) == 0 || string(data) == "null" {
		return object, nil
	}
	return object, json.Unmarshal(data, &object)
}
