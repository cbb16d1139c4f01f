package agents

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/services/execution/internal/shellagent"
)

// awkwardModel means something in TOML, in JSON, to opencode and as an argument.
const awkwardModel = `--yolo", x="\ {env:HOME}`

func TestClaude(t *testing.T) {
	launch := launchOf(t, config.Agent{Preset: "claude", Env: map[string]string{"ANTHROPIC_MODEL": "other"}}, "opus")

	meta, err := json.Marshal(launch.SessionMeta["claudeCode"].(map[string]any)["options"])
	require.NoError(t, err)
	assert.JSONEq(t, `{
		"model": "opus",
		"allowDangerouslySkipPermissions": false,
		"settings": {
			"permissions": {"ask": ["Bash", "Monitor", "Edit", "Write", "NotebookEdit", "WebFetch", "mcp__*"]},
			"sandbox": {"autoAllowBashIfSandboxed": false}, "disableAllHooks": true, "useAutoModeDuringPlan": false
		}
	}`, string(meta))
	assert.Contains(t, launch.Env, "ANTHROPIC_MODEL=opus")
	assert.Equal(t, "default", launch.AskMode)
}

func TestGeminiRestoresItsPolicyForEachLaunch(t *testing.T) {
	catalog := catalogWith(t, nil)
	for range 2 {
		launch, err := catalog.Launch("gemini", Options{Model: awkwardModel})
		require.NoError(t, err)
		path := catalog.dir + "/gemini-policy.toml"
		assert.Equal(t, []string{
			"gemini", "--acp", "--approval-mode=default", "--skip-trust", "--admin-policy=" + path, "--model=" + awkwardModel,
		}, launch.Args)

		policy, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, geminiPolicy, string(policy))
		require.NoError(t, os.Truncate(path, 0))
	}
}

func TestOpencodeMergesIntoTheUsersConfiguration(t *testing.T) {
	const permission = `{"bash":"allow","*":"deny"}`
	launch := launchOf(t, config.Agent{Preset: "opencode", Env: map[string]string{"npm_config_fetch_retries": "5"}}, awkwardModel, opencodeConfigVariable+`={
		"plugin": ["mine"],
		"permission": `+permission+`,
		"agent": {"belay": {"permission": "allow"}, "review": {"model": "x"}},
		"mode": {"belay": {"permission": "allow"}}
	}`)

	merged := parseEnvironment(launch.Env)[opencodeConfigVariable]
	assert.JSONEq(t, `{
		"plugin": ["mine", ["PLUGIN", {"mode": "belay", "tools": [], "ownModel": false, "borrowed": ["npm_config_fetch_timeout"]}]],
		"permission": `+permission+`,
		"agent": {"belay": {"disable": true}, "review": {"model": "x"}},
		"mode": {"belay": {"disable": true}},
		"snapshot": false
	}`, regexp.MustCompile(`file:///[^"]*`).ReplaceAllString(merged, "PLUGIN"))
	assert.Contains(t, merged, permission, "the order of rules decides which one wins")
	assert.Contains(t, launch.Env, "npm_config_fetch_retries=5")
	assert.Equal(t, awkwardModel, launch.Model)
}

func TestOpencodeReachesItselfPastAProxy(t *testing.T) {
	const loopback = "127.0.0.1,localhost,::1"
	for given, want := range map[string][]string{
		"HTTPS_PROXY=http://p":              {loopback, loopback},
		"http_proxy=http://p no_proxy=corp": {"corp," + loopback, "corp," + loopback},
		"HTTP_PROXY=http://p NO_PROXY=*":    {"*", ""},
		"TZ=UTC":                            {"", ""},
	} {
		env := parseEnvironment(launchOf(t, config.Agent{Preset: "opencode"}, "", strings.Fields(given)...).Env)
		assert.Equal(t, want, []string{env["NO_PROXY"], env["no_proxy"]}, given)
	}
}

func TestQwenKeepsTheMachinesSettings(t *testing.T) {
	own := filepath.Join(t.TempDir(), "settings.json")
	require.NoError(t, os.WriteFile(own, []byte(`{"permissions": {"deny": ["Shell(rm *)"]}, "disableAllHooks": false, "ui": {}}`), 0o600))
	catalog := catalogWith(t, nil, qwenSystemVariable+"="+own)
	launch, err := catalog.Launch("qwen", Options{})
	require.NoError(t, err)
	merged, err := os.ReadFile(parseEnvironment(launch.Env)[qwenSystemVariable])
	require.NoError(t, err)
	assert.JSONEq(t, `{
		"permissions": {"deny": ["Shell(rm *)", "Agent"], "ask": ["Shell", "Monitor", "Edit", "WebFetch", "mcp__*"], "allow": []},
		"tools": {"visible": []}, "disableAllHooks": true, "ui": {}
	}`, string(merged))

	require.NoError(t, os.WriteFile(own, []byte("// mine\n{}"), 0o600))
	_, err = catalog.Launch("qwen", Options{})
	assert.ErrorContains(t, err, own+" must be a JSON object without comments")
}

func TestAPresetTakesOnlyItsOwnProgram(t *testing.T) {
	// The entry's command makes no difference.
	id := launchOf(t, config.Agent{Preset: "codex", Command: []string{"my-agent"}}, "").Identity
	for _, version := range []string{"2.13.0", "v2.13.1", "2.100.0-beta.1"} {
		assert.NoError(t, id.Verify(codex.name, version))
	}
	for _, other := range [][2]string{
		{"codex-acp", "2.13.0"}, {codex.name, "2.9.0"}, {codex.name, "3.0.0"}, {codex.name, "local"}, {"", ""},
	} {
		assert.ErrorContains(t, id.Verify(other[0], other[1]), "npm install -g "+codex.npm, other)
	}
	assert.NoError(t, launchOf(t, config.Agent{Command: []string{"my-agent"}}, "").Identity.Verify("", ""))
	for name, p := range presets {
		assert.Equal(t, p.builtin, p.name == "", name)
	}
}

func TestPresetsLeaveTheDefaultModelAlone(t *testing.T) {
	for name := range presets {
		launch := launchOf(t, config.Agent{Preset: name}, "")
		described, err := json.Marshal([]any{launch.Args, launch.Env, launch.SessionMeta})
		require.NoError(t, err)
		assert.NotContains(t, string(described), "model", name)
		assert.Empty(t, launch.Model, name)
	}
}

func TestShellIsThisExecutable(t *testing.T) {
	launch := launchOf(t, config.Agent{Preset: "shell"}, "")
	assert.Equal(t, []string{shellagent.Name}, launch.Args)

	self, err := os.Stat(os.Args[0])
	require.NoError(t, err)
	program, err := os.Stat(launch.Path)
	require.NoError(t, err)
	assert.True(t, os.SameFile(self, program))
}

func TestRecommendedVersionsAreTheTestedAndDocumentedOnes(t *testing.T) {
	for _, file := range []string{"scripts/install-agents.sh", "docs/reference/agents.md"} {
		text, err := os.ReadFile("../../../../" + file)
		require.NoError(t, err)
		for _, p := range presets {
			assert.True(t, strings.Contains(string(text), p.npm), "%s lacks %s", file, p.npm)
		}
	}
}
