package realagents

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// AddServer gives the agent's user one MCP server, which speaks HTTP. The user
// has not said that its tools may run without asking.
func (a Agent) AddServer(t *testing.T, name, url string) {
	t.Helper()
	switch a.Name {
	case "claude":
		a.set(t, ".claude.json", "mcpServers", map[string]any{name: map[string]string{"type": "http", "url": url}})
	case "gemini":
		a.set(t, ".gemini/settings.json", "mcpServers", map[string]any{name: map[string]string{"httpUrl": url}})
	case "qwen":
		a.set(t, ".qwen/settings.json", "mcpServers", map[string]any{name: map[string]any{"httpUrl": url, "alwaysLoadTools": true}})
	case "opencode":
		a.set(t, ".config/opencode/opencode.json", "mcp", map[string]any{name: map[string]string{"type": "remote", "url": url}})
	case "codex":
		path := filepath.Join(a.Home, ".codex/config.toml")
		settings, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(path, fmt.Appendf(settings, "\n[mcp_servers.%s]\nurl = %q\n", name, url), 0o600))
	}
}

// set sets a key in a JSON file of HOME, which need not exist.
func (a Agent) set(t *testing.T, file, key string, value any) {
	t.Helper()
	path, settings := filepath.Join(a.Home, file), map[string]any{}
	if text, err := os.ReadFile(path); !os.IsNotExist(err) {
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(text, &settings))
	}
	settings[key] = value
	text, err := json.MarshalIndent(settings, "", " ")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, text, 0o600))
}
