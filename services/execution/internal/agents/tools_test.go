package agents

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/config"
)

const secret = "open-sesame"

func launchWithTools(t *testing.T, entry config.Agent) Launch {
	t.Helper()
	server := &ToolServer{
		Name: "belay", Command: "/opt/a \"b\"/belay", Args: []string{"bridge", "127.0.0.1:1"},
		HookArgs: []string{"hook"}, SecretName: "TOKEN", Secret: secret, Tools: []string{"ask_person", "find"},
	}
	launch, err := catalogWith(t, map[string]config.Agent{"a": entry}).Launch("a", Options{ToolServer: server})
	require.NoError(t, err)
	require.Equal(t, secret, server.Secret, "the caller's server was changed")
	return launch
}

func TestNoPresetPutsTheSecretInArguments(t *testing.T) {
	for name := range presets {
		assert.NotContains(t, strings.Join(launchWithTools(t, config.Agent{Preset: name}).Args, " "), secret, name)
	}
}

func TestToolTimeout(t *testing.T) {
	for _, tc := range []struct {
		preset      string
		entry, want time.Duration
	}{
		{"claude", 0, longestToolTimeout},
		{"gemini", 0, 10 * time.Minute},
		{"shell", 0, time.Minute},
		{"codex", time.Hour, time.Hour},
		{"opencode", 1000 * time.Hour, longestToolTimeout},
	} {
		assert.Equal(t, tc.want, launchWithTools(t, config.Agent{Preset: tc.preset, ToolTimeout: tc.entry}).ToolTimeout, tc.preset)
	}
}

func TestClaudeIsToldWhereTheSecretIs(t *testing.T) {
	launch := launchWithTools(t, config.Agent{Preset: "claude", ToolTimeout: time.Hour})
	assert.Equal(t, "${TOKEN}", launch.ToolServer.Secret)
	assert.Subset(t, launch.Env, []string{"TOKEN=" + secret, "MCP_TOOL_TIMEOUT=3600000"})

	assert.True(t, launch.AsksAboutTools)
	script, err := os.ReadFile(parseEnvironment(launch.Env)["CLAUDE_ENV_FILE"])
	require.NoError(t, err)
	assert.Equal(t, "unset TOKEN\n", string(script))
}

func TestClaudeKeepsTheEntrysScript(t *testing.T) {
	launch := launchWithTools(t, config.Agent{Preset: "claude", Env: map[string]string{"CLAUDE_ENV_FILE": "/etc/mine.sh"}})
	assert.Contains(t, launch.Env, "CLAUDE_ENV_FILE=/etc/mine.sh")
}

func TestOpencodeAllowsEachToolByName(t *testing.T) {
	launch := launchWithTools(t, config.Agent{
		Preset: "opencode", ToolTimeout: time.Hour, Env: map[string]string{opencodeConfigVariable: `{"mcp":{"mine":{"type":"remote"}}}`},
	})
	merged := parseEnvironment(launch.Env)[opencodeConfigVariable]
	assert.Contains(t, merged, `"tools":["belay_ask_person","belay_find"]`)
	assert.Contains(t, merged, `"timeout":3600000},"mine":{"type":"remote"}`)
	assert.NotContains(t, merged, secret)
}

func TestQwenAsksAboutEveryOtherServer(t *testing.T) {
	rules := qwenOtherServers(&ToolServer{Name: "belay"})
	for server, want := range map[string]bool{"belay": false, "notes": true, "b": true, "bela": true, "belay2": true, "belay_x": true, "Belay": true, "-": true} {
		asks := slices.ContainsFunc(rules, func(rule string) bool {
			return strings.HasPrefix("mcp__"+server+"__find", strings.TrimSuffix(rule, "*"))
		})
		assert.Equal(t, want, asks, server)
	}
}
