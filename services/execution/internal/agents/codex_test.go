package agents

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/services/execution/internal/codexrelay"
)

func relayOf(t *testing.T, launch Launch) (relay codexrelay.Config) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(parseEnvironment(launch.Env)[codexrelay.Variable]), &relay))
	return relay
}

func TestCodexMergesIntoTheEntrysSettings(t *testing.T) {
	launch := launchWithTools(t, config.Agent{Preset: "codex", Model: awkwardModel, ToolTimeout: time.Hour, Env: map[string]string{"CODEX_CONFIG": `{
		"features.hooks": false, "features": {"unified_exec_tty": true, "mine": true}, "model_context_window": 10000000,
		"mcp_servers.belay.enabled": false, "hooks": {"PreToolUse": [{"hooks": [{"command": "guard"}]}]}
	}`}})
	assert.Nil(t, launch.ToolServer)
	assert.Contains(t, launch.Env, "TOKEN="+secret)
	assert.JSONEq(t, `{
		"model": `+asJSON(awkwardModel)+`, "model_context_window": 10000000, "agents": {"enabled": false}, "mcp_optional_startup_grace_ms": 0,
		"features": {"hooks": true, "unified_exec_tty": false, "plugins": false, "goals": false, "multi_agent_v2": false, "mine": true},
		"mcp_servers": {"belay": {
			"command": "/opt/a \"b\"/belay", "args": ["bridge", "127.0.0.1:1"], "env_vars": ["TOKEN"], "enabled": true,
			"tool_timeout_sec": 3600, "default_tools_approval_mode": "approve"
		}},
		"shell_environment_policy": {"set": {"TOKEN": ""}}
	}`, parseEnvironment(launch.Env)["CODEX_CONFIG"])

	relay := relayOf(t, launch)
	assert.Equal(t, []string{launch.Path, "cli"}, relay.Command)
	assert.Regexp(t, `^hooks=\{"PreToolUse"=\[\{"hooks"=\[\{"command"="guard"\}\]\},.*:pre_tool_use:1:0"=\{"enabled"=true`, relay.Settings[3])
	assert.Subset(t, launch.Hook.Free, []string{"mcp__belay__ask_person", "mcp__belay__find"})
}

func TestCodexRefusesWhatItWouldIgnore(t *testing.T) {
	for remedy, entry := range map[string]config.Agent{
		"CODEX_CONFIG must be a JSON object": {Preset: "codex", Env: map[string]string{"CODEX_CONFIG": `model = "x"`}},
		"codex-acp takes no arguments":       {Preset: "codex", Command: []string{"codex-acp", "-c", `model="x"`}},
	} {
		_, err := catalogWith(t, map[string]config.Agent{"a": entry}).Launch("a", Options{})
		assert.ErrorContains(t, err, remedy)
	}
}

// Codex would go on with the call after any other exit status, or if there is no reason.
func TestCodexsHookDeniesUnlessItsProgramSucceeds(t *testing.T) {
	for script, status := range map[string]int{"exit 0": 0, "exit 1": 2, "kill -KILL $$": 2, "exec /no/such/program": 2} {
		server := &ToolServer{Name: "belay", Command: "sh", HookArgs: []string{"-c", script}, SecretName: "TOKEN"}
		launch, err := catalogWith(t, nil).Launch("codex", Options{ToolServer: server})
		require.NoError(t, err)
		hook := exec.CommandContext(t.Context(), "sh", "-c", launch.Hook.Command)
		said, _ := hook.CombinedOutput()
		assert.Equal(t, status, hook.ProcessState.ExitCode(), script)
		assert.Equal(t, status != 0, strings.Contains(string(said), "Belay's hook has failed"), script)
	}
}

func TestCodexKeepsItsUsersHooksButThoseThatApprove(t *testing.T) {
	home := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(home, "config.toml"), []byte(`
[hooks.state."`+home+`/hooks.json:permission_request:0:1"]
trusted_hash = "a"
[hooks.state."`+home+`/hooks.json:pre_tool_use:0:0"]
trusted_hash = "b"
[hooks.state.'/a "b"/hooks.json:permission_request:2:0']
`), 0o600))
	catalog := catalogWith(t, map[string]config.Agent{"a": {Preset: "codex", Env: map[string]string{"CODEX_HOME": home}}})
	const elsewhere = `hooks={"state"={"/a \"b\"/hooks.json:permission_request:2:0"={"enabled"=false},`

	launch, err := catalog.Launch("a", Options{})
	require.NoError(t, err)
	assert.Contains(t, relayOf(t, launch).Settings, elsewhere+`"`+home+`/hooks.json:permission_request:0:1"={"enabled"=false}}}`)
	assert.NotContains(t, parseEnvironment(launch.Env)["CODEX_CONFIG"], "sandbox_mode")

	launch, err = catalog.Launch("a", Options{Sandbox: &Sandbox{Home: "/own", Proxy: "http://127.0.0.1:3128"}})
	require.NoError(t, err)
	assert.Contains(t, relayOf(t, launch).Settings, elsewhere+
		`"/own/.codex/hooks.json:permission_request:0:1"={"enabled"=false,"trusted_hash"="a"},`+
		`"/own/.codex/hooks.json:pre_tool_use:0:0"={"trusted_hash"="b"}}}`)
	assert.Contains(t, parseEnvironment(launch.Env)["CODEX_CONFIG"], `"sandbox_mode":"danger-full-access"`)
}
