//go:build linux

package agents

import (
	"bytes"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/e2e/internal/model"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

var modelURL = regexp.MustCompile(`http://127\.0\.0\.1:\d+`)

// A recorder is the scripted model with a memory of its requests, for what no
// directive can show.
type recorder struct {
	mu       sync.Mutex
	requests []string
}

// record points the agent at a recorder.
func record(t *testing.T, agent *realagents.Agent) *recorder {
	t.Helper()
	r, script := new(recorder), model.Handler()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body) // The model refuses a body that is cut short.
		r.mu.Lock()
		r.requests = append(r.requests, string(body))
		r.mu.Unlock()
		req.Body = io.NopCloser(bytes.NewReader(body))
		script.ServeHTTP(w, req)
	}))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	editSettings(t, agent, func(text string) string { return modelURL.ReplaceAllString(text, server.URL) })
	return r
}

func (r *recorder) heard(text string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.requests, func(body string) bool { return strings.Contains(body, text) })
}

// allowImages tells opencode that the model takes images, which it would otherwise withhold.
func allowImages(t *testing.T, agent *realagents.Agent) {
	t.Helper()
	const tools, images = `"tool_call": true`, `"modalities": {"input": ["text", "image"], "output": ["text"]}`
	editSettings(t, agent, strings.NewReplacer(tools, tools+", "+images).Replace)
}

// editSettings rewrites each of the agent's variables and each file in its HOME.
func editSettings(t *testing.T, agent *realagents.Agent, edit func(string) string) {
	t.Helper()
	for i, variable := range agent.Env {
		agent.Env[i] = edit(variable)
	}
	require.NoError(t, fs.WalkDir(os.DirFS(agent.Home), ".", func(name string, entry fs.DirEntry, err error) error {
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
func logOut(t *testing.T, agent *realagents.Agent) {
	t.Helper()
	agent.Env = slices.DeleteFunc(agent.Env, func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return !slices.Contains([]string{"PATH", "HOME", "TMPDIR"}, name)
	})
	require.NoError(t, os.RemoveAll(agent.Home))
	require.NoError(t, os.Mkdir(agent.Home, 0o700))
}
