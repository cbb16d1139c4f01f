package realagents

import (
	"cmp"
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
	// Scripted is the model that the agent talks to, and the others that were set up with it.
	Scripted *model.Model
}

// The names under which the scripted model is asked for.
const (
	// DefaultModel is the one in the user's settings.
	DefaultModel = "scripted-usual"
	// ChosenModel is the one that [Agent.Model] selects.
	ChosenModel = "scripted-chosen"
)

// Setup starts a scripted model and makes a HOME in which the named agent uses
// it and never asks, as do the others, which it can then give tasks to. Both go
// when the test ends, so stop the node before then; a cleanup that is registered
// after Setup runs in time.
func Setup(tb testing.TB, name string, others ...string) Agent {
	tb.Helper()
	RequireIsolation(tb)
	scripted := model.New()
	server := httptest.NewServer(scripted)
	tb.Cleanup(func() {
		// Close would wait for ever on a reply that streams until its client leaves.
		server.CloseClientConnections()
		server.Close()
	})

	agent := Agent{Name: name, Home: tb.TempDir(), Scripted: scripted}
	var path []string
	for _, name := range append([]string{name}, others...) {
		path = append(path, programsOf(tb, name))
		user := users[name](server.URL)
		user.writeSettings(tb, agent.Home)
		agent.Env, agent.Model = append(agent.Env, user.env...), cmp.Or(agent.Model, user.modelPrefix+ChosenModel)
	}
	path = append(path, filepath.Join(toolsDir(tb), "node", "bin"), os.Getenv("PATH"))
	agent.Env = append(agent.Env, "PATH="+strings.Join(path, string(filepath.ListSeparator)), "HOME="+agent.Home, "TMPDIR="+tb.TempDir())
	return agent
}

// programsOf returns the folder that the agent is installed in.
func programsOf(tb testing.TB, name string) string {
	tb.Helper()
	require.Contains(tb, users, name, "there is no real agent of that name")
	dir := filepath.Join(toolsDir(tb), "agents", name)
	if _, err := os.Stat(filepath.Join(dir, "installed")); err != nil {
		unavailable(tb, name+" is not installed: run `scripts/install-agents.sh .tools "+name+"`")
	}
	return filepath.Join(dir, "node_modules", ".bin")
}

func (u user) writeSettings(tb testing.TB, home string) {
	tb.Helper()
	for file, content := range u.files {
		path := filepath.Join(home, file)
		require.NoError(tb, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(tb, os.WriteFile(path, []byte(content), 0o600))
	}
}

// RequireIsolation skips a test unless it runs in the namespace of [Isolate].
func RequireIsolation(tb testing.TB) {
	tb.Helper()
	if errNotIsolated != nil {
		unavailable(tb, "others' programs run only in a loopback-only network namespace: "+errNotIsolated.Error())
	}
}

// unavailable skips the test, except in CI, where nobody would see the skip.
func unavailable(tb testing.TB, reason string) {
	tb.Helper()
	if os.Getenv("CI") == "true" {
		tb.Fatal(reason)
	}
	tb.Skip(reason)
}

// toolsDir returns .tools at the root of the checkout that the test runs in.
func toolsDir(tb testing.TB) string {
	tb.Helper()
	dir, err := os.Getwd()
	require.NoError(tb, err)
	for {
		if _, err := os.Stat(filepath.Join(dir, "scripts", "install-agents.sh")); err == nil {
			return filepath.Join(dir, ".tools")
		}
		require.NotEqual(tb, dir, filepath.Dir(dir), "the working directory is not inside Belay's checkout")
		dir = filepath.Dir(dir)
	}
}
