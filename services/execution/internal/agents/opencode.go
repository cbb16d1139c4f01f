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
	login:  "Run `opencode auth login` as the node's user, or name your provider's key variable under the agent's `pass_env`.",
	finish: finishOpencode,
}

const (
	opencodeConfigVariable = "OPENCODE_CONFIG_CONTENT"

	// opencodeMode names an opencode agent of our own, since an agent's
	// permissions outrank the global ones and nobody has settings for this one.
	opencodeMode = "belay"

	// The last rule that matches wins. Subagents are denied because they have
	// permissions of their own, and hang when one of those says to ask.
	opencodeModeConfig = `{"mode":"primary","permission":{"*":"ask","read":{"*":"allow","*.env":"ask","*.env.*":"ask"},"task":"deny"}}`
)

func finishOpencode(d *draft) error {
	merged, err := withOpencodeMode(d.env[opencodeConfigVariable])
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

// withOpencodeMode adds our mode to the user's configuration, and makes it the default.
func withOpencodeMode(content string) (string, error) {
	config, err := parseObject([]byte(strings.TrimSpace(content)))
	if err != nil {
		return "", err
	}
	// "mode" is the old name of "agent", and is laid over it.
	for _, key := range []string{"agent", "mode"} {
		modes, err := parseObject(config[key])
		if err != nil {
			return "", fmt.Errorf("%q: %w", key, err)
		}
		modes[opencodeMode] = json.RawMessage(opencodeModeConfig)
		if config[key], err = json.Marshal(modes); err != nil {
			return "", err
		}
	}
	config["default_agent"] = json.RawMessage(`"` + opencodeMode + `"`)
	merged, err := json.Marshal(config)
	return string(merged), err
}

// parseObject leaves the values raw, as the order of their keys has meaning to opencode.
func parseObject(data []byte) (map[string]json.RawMessage, error) {
	object := make(map[string]json.RawMessage)
	if len(data) == 0 || string(data) == "null" {
		return object, nil
	}
	return object, json.Unmarshal(data, &object)
}
