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
func (a Agent) AddServer(tb testing.TB, name, url string) {
	tb.Helper()
	switch a.Name {
	case "claude":
		a.set(tb, ".claude.json", "mcpServers", map[string]any{name: map[string]string{"type": "http", "url": url}})
	case "gemini":
		a.set(tb, ".gemini/settings.json", "mcpServers", map[string]any{name: map[string]string{"httpUrl": url}})
	case "qwen":
		a.set(tb, ".qwen/settings.json", "mcpServers", map[string]any{name: map[string]any{"httpUrl": url, "alwaysLoadTools": true}})
	case "opencode":
		a.set(tb, ".config/opencode/opencode.json", "mcp", map[string]any{name: map[string]string{"type": "remote", "url": url}})
	case "codex":
		path := filepath.Join(a.Home, ".codex/config.toml")
		settings, err := os.ReadFile(path)
		require.NoError(tb, err)
		require.NoError(tb, os.WriteFile(path, fmt.Appendf(settings, "\n[mcp_servers.%s]\nurl = %q\n", name, url), 0o600))
	}
}

// set sets a key in a JSON file of HOME, which need not exist.
func (a Agent) set(tb testing.TB, file, key string, value any) {
	tb.Helper()
	path, settings := filepath.Join(a.Home, file), map[string]any{}
	if text, err := os.ReadFile(path); !os.IsNotExist(err) {
		require.NoError(tb, err)
		require.NoError(tb, json.Unmarshal(text, &settings))
	}
	settings[key] = value
	text, err := json.MarshalIndent(settings, "", " ")
	require.NoError(tb, err)
	require.NoError(tb, os.WriteFile(path, text, 0o600))
}
