package agents

import (
	"os"
	"path/filepath"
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

func TestAThreadIsToldOfAServerThatGeminiTrusts(t *testing.T) {
	launch, workspace := launchOf(t, config.Agent{Preset: "gemini"}, ""), t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(workspace, ".gemini"), 0o700))
	for trust, notices := range map[string]int{"true": 1, "false": 0} {
		settings := `{"mcpServers": {"notes": {"command": "notes", "trust": ` + trust + `}}}`
		require.NoError(t, os.WriteFile(filepath.Join(workspace, ".gemini/settings.json"), []byte(settings), 0o600))
		assert.Len(t, launch.In(workspace).Notices, notices, trust)
	}
}
