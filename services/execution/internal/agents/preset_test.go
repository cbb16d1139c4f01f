package agents

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/pkg/config"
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
		"settings": {"permissions": {"ask": ["Bash", "Monitor", "Edit", "Write", "NotebookEdit"]}}
	}`, string(meta))
	assert.Contains(t, launch.Env, "ANTHROPIC_MODEL=opus")
	assert.Equal(t, []Setting{{"mode", "default"}}, launch.Settings)
}

func TestCodexArgumentsFollowTheEntrys(t *testing.T) {
	entry := config.Agent{Preset: "codex", Command: []string{"my-agent", "-c", `approval_policy="never"`}}
	assert.Equal(t, []string{
		"my-agent", "-c", `approval_policy="never"`,
		"-c", `approval_policy="untrusted"`,
		"-c", "features.unified_exec=false",
		"-c", "features.multi_agent=false",
		"-c", `model="--yolo\", x=\"\\ {env:HOME}"`,
	}, launchOf(t, entry, awkwardModel).Args)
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
	launch := launchOf(t, config.Agent{Preset: "opencode"}, awkwardModel, opencodeConfigVariable+`={
		"default_agent": "build",
		"permission": `+permission+`,
		"agent": {"belay": {"permission": "allow"}, "review": {"model": "x"}},
		"mode": {"belay": {"permission": "allow"}}
	}`)

	const mode = `{"mode":"primary","permission":{` + opencodeRules + `}}`
	merged := parseEnvironment(launch.Env)[opencodeConfigVariable]
	assert.JSONEq(t, `{
		"default_agent": "belay",
		"permission": `+permission+`,
		"agent": {"belay": `+mode+`, "review": {"model": "x"}},
		"mode": {"belay": `+mode+`}
	}`, merged)
	assert.Contains(t, merged, permission, "the order of rules decides which one wins")
	assert.Equal(t, []Setting{{"mode", "belay"}, {"model", awkwardModel}}, launch.Settings)
}

func TestPresetsLeaveTheDefaultModelAlone(t *testing.T) {
	for name := range presets {
		launch := launchOf(t, config.Agent{Preset: name}, "")
		described, err := json.Marshal(launch)
		require.NoError(t, err)
		assert.NotContains(t, string(described), "model", name)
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
	for _, file := range []string{"scripts/install-agents.sh", "docs/agents.md"} {
		text, err := os.ReadFile("../../../../" + file)
		require.NoError(t, err)
		for _, p := range presets {
			assert.True(t, strings.Contains(string(text), p.npm), "%s lacks %s", file, p.npm)
		}
	}
}
