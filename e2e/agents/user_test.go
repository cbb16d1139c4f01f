//go:build linux

package agents

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/e2e/internal/realagents"
)

// allowImages tells opencode that the model takes images, which it would otherwise withhold.
func allowImages(tb testing.TB, agent *realagents.Agent) {
	tb.Helper()
	const tools, images = `"tool_call": true`, `"modalities": {"input": ["text", "image"], "output": ["text"]}`
	editSettings(tb, agent, strings.NewReplacer(tools, tools+", "+images).Replace)
}

// editSettings rewrites each of the agent's variables and each file in its HOME.
func editSettings(tb testing.TB, agent *realagents.Agent, edit func(string) string) {
	tb.Helper()
	for i, variable := range agent.Env {
		agent.Env[i] = edit(variable)
	}
	require.NoError(tb, fs.WalkDir(os.DirFS(agent.Home), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		path := filepath.Join(agent.Home, name)
		content, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		return os.WriteFile(path, []byte(edit(string(content))), 0o600)
	}))
}

// logOut leaves the user with no key and no settings.
func logOut(tb testing.TB, agent *realagents.Agent) {
	tb.Helper()
	agent.Env = slices.DeleteFunc(agent.Env, func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return !slices.Contains([]string{"PATH", "HOME", "TMPDIR"}, name)
	})
	require.NoError(tb, os.RemoveAll(agent.Home))
	require.NoError(tb, os.Mkdir(agent.Home, 0o700))
}
