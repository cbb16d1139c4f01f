package agents

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/config"
)

func TestAThreadIsToldOfTheUsersHooksThatDoNotRun(t *testing.T) {
	for preset, variable := range map[string]string{"claude": "CLAUDE_CONFIG_DIR", "qwen": "QWEN_HOME"} {
		home := t.TempDir()
		path := filepath.Join(home, "settings.json")
		launch := launchOf(t, config.Agent{Preset: preset}, "", variable+"="+home)
		assert.Empty(t, launch.In(t.TempDir()).Notices)

		require.NoError(t, os.WriteFile(path, []byte(`{"hooks": {"Stop": [{"hooks": []}]}}`), 0o600))
		assert.Empty(t, launch.In(t.TempDir()).Notices)

		require.NoError(t, os.WriteFile(path, []byte("// mine\n"+`{"hooks": {"Stop": [{"hooks": [ {"type": "command"}]}]}}`), 0o600))
		notices := launch.In(t.TempDir()).Notices
		require.Len(t, notices, 1)
		assert.Contains(t, notices[0], "The hooks in "+path+" do not run")
	}
}

func TestCodexLosesOnlyTheHooksThatApprove(t *testing.T) {
	home := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(home, "config.toml"), []byte(`
[hooks.state."/a \"b\"/hooks.json:permission_request:0:1"]
[hooks.state."/a/hooks.json:pre_tool_use:0:0"]
[hooks.state.'plugin@x:hooks.json:permission_request:2:0']
`), 0o600))
	launch := launchOf(t, config.Agent{Preset: "codex"}, "", "CODEX_HOME="+home).In(t.TempDir())
	assert.Contains(t, launch.Args,
		`hooks.state={"/a \"b\"/hooks.json:permission_request:0:1"={enabled=false},'plugin@x:hooks.json:permission_request:2:0'={enabled=false}}`)
	assert.NotContains(t, launch.Args, "features.hooks=false")
}

func TestCodexLosesAllHooksIfItsSettingsCannotBeRead(t *testing.T) {
	home := t.TempDir()
	require.NoError(t, syscall.Mkfifo(filepath.Join(home, "config.toml"), 0o600))
	launch := launchOf(t, config.Agent{Preset: "codex"}, "", "CODEX_HOME="+home).In(t.TempDir())
	assert.Contains(t, launch.Args, "features.hooks=false")
	require.Len(t, launch.Notices, 1)
	assert.Contains(t, launch.Notices[0], "is no ordinary file")
}

func TestAThreadIsToldOfAServerThatGeminiTrusts(t *testing.T) {
	launch, workspace := launchOf(t, config.Agent{Preset: "gemini"}, ""), t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(workspace, ".gemini"), 0o700))
	for trust, notices := range map[string]int{"true": 1, "false": 0} {
		settings := `{"mcpServers": {"notes": {"command": "notes", "trust": ` + trust + `}}}`
		require.NoError(t, os.WriteFile(filepath.Join(workspace, ".gemini/settings.json"), []byte(settings), 0o600))
		assert.Len(t, launch.In(workspace).Notices, notices, trust)
	}
}
