package realagents

import (
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/e2e/internal/model"
)

// Agent is a real agent, set up for one test.
type Agent struct {
	// Name is the name of the agent's preset.
	Name string
	// Home is the temporary HOME, with the agent's settings and sessions. A node
	// that is to restore a session needs the same one.
	Home string
	// Env is the whole environment for a node on which the bare preset works.
	Env []string
	// Model can be chosen for a thread, and is not the agent's default. The
	// directive "MODEL:" then gets the answer "MODEL " + [ChosenModel].
	Model string
}

// The names under which the scripted model is asked for.
const (
	// DefaultModel is the one in the user's settings.
	DefaultModel = "scripted-usual"
	// ChosenModel is the one that [Agent.Model] selects.
	ChosenModel = "scripted-chosen"
)

// Setup starts a scripted model and makes a HOME in which the named agent uses
// it and never asks. Both go when the test ends, so stop the node before then;
// a cleanup that is registered after Setup runs in time.
func Setup(t *testing.T, name string) Agent {
	t.Helper()
	describe, ok := users[name]
	require.True(t, ok, "there is no real agent named %q", name)
	requireIsolation(t)
	tools := toolsDir(t)
	if _, err := os.Stat(filepath.Join(tools, "agents", name, "installed")); err != nil {
		unavailable(t, name+" is not installed: run `scripts/install-agents.sh .tools "+name+"`")
	}

	server := httptest.NewServer(model.Handler())
	t.Cleanup(func() {
		// Close would wait for ever on a reply that streams until its client leaves.
		server.CloseClientConnections()
		server.Close()
	})

	user, home := describe(server.URL), t.TempDir()
	for file, content := range user.files {
		path := filepath.Join(home, file)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	}
	path := strings.Join([]string{
		filepath.Join(tools, "agents", name, "node_modules", ".bin"),
		filepath.Join(tools, "node", "bin"),
		os.Getenv("PATH"),
	}, string(filepath.ListSeparator))

	return Agent{
		Name:  name,
		Home:  home,
		Env:   append([]string{"PATH=" + path, "HOME=" + home, "TMPDIR=" + t.TempDir()}, user.env...),
		Model: user.modelPrefix + ChosenModel,
	}
}

func requireIsolation(t *testing.T) {
	t.Helper()
	if errNotIsolated != nil {
		unavailable(t, "real agents run only in a loopback-only network namespace: "+errNotIsolated.Error())
	}
}

// unavailable skips the test, except in CI, where nobody would see the skip.
func unavailable(t *testing.T, reason string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(reason)
	}
	t.Skip(reason)
}

// toolsDir returns .tools at the root of the checkout that the test runs in.
func toolsDir(t *testing.T) string {
	t.Helper()
	dir, err := os.Getwd()
	require.NoError(t, err)
	for {
		if _, err := os.Stat(filepath.Join(dir, "scripts", "install-agents.sh")); err == nil {
			return filepath.Join(dir, ".tools")
		}
		require.NotEqual(t, dir, filepath.Dir(dir), "the working directory is not inside Belay's checkout")
		dir = filepath.Dir(dir)
	}
}
