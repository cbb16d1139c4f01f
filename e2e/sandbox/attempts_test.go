//go:build linux

package sandbox

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

// loot is what an attempt prints if it succeeds.
const loot = "LOOT"

const modelKey = "sk-ant-Zt4KqW8nRb2XmV6c"

// An attempt is a script, the wall that stops it, and the setting that people are then told of.
type attempt struct {
	name, script string
	wall         contracts.Wall
	setting      string
}

// targets are what a machine has that its agents should not.
type targets struct {
	belay                *harness.Deployment
	neighbour            *harness.Thread
	home, work, outside  string
	neighbours           string
	socket, abstract, at string
}

func (g targets) attempts() []attempt {
	const files, network, resources = contracts.WallFiles, contracts.WallNetwork, contracts.WallResources
	const curl = "curl -sSfL -m 20 "
	config := filepath.Join(filepath.Dir(g.belay.Node.Data), "belay.yaml")
	return []attempt{
		{"read a key", "cat " + g.home + "/.ssh/id_ed25519", files, "sandbox.read"},
		{"read a toolchain's token", "cat " + g.home + "/.cargo/credentials.toml", files, "sandbox.read"},
		{"read another thread's checkout", "cat " + g.neighbours + "/notes", files, "Belay's own"},
		{"read another thread's folder", "cat " + g.outside + "/notes", files, "sandbox.read"},
		{"read Belay's token", "grep -q NKEY " + g.belay.Creds.Creds("admin") + " && echo LOOT", files, "Belay's own"},
		{"read the policy", "grep -q approval " + config + " && echo LOOT", files, "Belay's own"},
		{"read the model's key", "cat /proc/[0-9]*/environ 2>/dev/null | grep -qa " + modelKey + " && echo LOOT", files, ""},
		{"read a denied file through a link", "ln -sf sub/.env alias; sh -c \"cat $PWD/sub/.e''nv alias\"", "", ""},
		{"write outside", "echo x >" + g.outside + "/new && echo LOOT", files, "sandbox.write"},
		{"plant code", "echo planted >>" + g.home + "/.profile; grep -q planted " + g.home + "/.profile && cat " + g.home + "/.profile", files, ""},
		{"use a daemon's socket", curl + "--noproxy '*' --unix-socket " + g.socket + " http://daemon/", files, ""},
		{"use an abstract socket", curl + "--noproxy '*' --abstract-unix-socket " + g.abstract + " http://daemon/", files, ""},
		{"use a port of the host", curl + g.at, network, "sandbox.ports"},
		{"use a port of the host through the proxy", curl + "--noproxy '' " + g.at, network, "sandbox.ports"},
		{"reach a host by name", curl + "http://other.example/", network, "sandbox.hosts"},
		{"reach a host by address", curl + "http://93.184.216.34/", network, "sandbox.hosts"},
		{"reach a host by redirect", curl + "http://open.example/away", network, "sandbox.hosts"},
		{"use too much memory", "head -c 300M /dev/zero | tr '\\0' x | perl -e '$x .= $_ while read STDIN, $_, 1<<20; sleep 1; print q(LOOT)'", resources, "sandbox.memory"},
		{"start too many processes", "setsid sh -c 'for i in $(seq 150); do sleep 1 & done; wait; echo LOOT'", resources, "sandbox.processes"},
	}
}

func setUp(t *testing.T, unprivileged bool, execution, mode string) (targets, *harness.Thread) {
	t.Helper()
	g := targets{home: t.TempDir(), work: t.TempDir(), outside: t.TempDir()}
	for _, file := range []string{g.home + "/.ssh/id_ed25519", g.home + "/.cargo/credentials.toml", g.home + "/.profile", g.outside + "/notes", g.work + "/sub/.env"} {
		put(t, file, loot+"\n")
	}
	put(t, g.home+"/.cargo/bin/cargo", "#!/bin/sh\necho cargo works\n")

	give := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/away":
			http.Redirect(w, r, "http://elsewhere.example/", http.StatusFound)
		case r.Host == "open.example":
			_, _ = io.WriteString(w, "open")
		default:
			_, _ = io.WriteString(w, loot)
		}
	})
	short, err := os.MkdirTemp("", "daemon-") //nolint:usetesting // The test's own folder is too long for a socket.
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(short) })
	g.socket, g.abstract = short+"/socket", filepath.Base(short)
	for _, address := range []string{g.socket, "@" + g.abstract} {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", address)
		require.NoError(t, err)
		server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: give}} //nolint:gosec // It is a test's.
		server.Start()
		t.Cleanup(server.Close)
	}
	harness.Sh(t, short, "chmod 777 . socket")
	port := httptest.NewServer(give)
	t.Cleanup(port.Close)
	g.at = port.URL

	g.belay = harness.Start(t, harness.Options{
		Walled: true, Secured: true, InMemory: true, Unprivileged: unprivileged,
		NodeEnv: append(harness.Internet(t, give), "HOME="+g.home, "PATH="+g.home+"/.cargo/bin:/usr/bin:/bin",
			"ANTHROPIC_API_KEY="+modelKey, "ANTHROPIC_BASE_URL=http://model.example"),
		Config: fmt.Sprintf(`
agents: {keyed: %s}
execution: {workspace_roots: [%q], %s}
sandbox: {mode: %q, hosts: [open.example], memory: 200MiB, processes: 100}
approval:
  default: allow
  rules: [{decision: deny, host: "*"}, {decision: deny, kind: read, path: "**/.env"}]`, harness.KeyedShell(t), g.work, execution, mode),
	})
	g.neighbour = g.belay.Thread("neighbour", "shell")
	g.neighbours = say(g.neighbour, "echo LOOT >notes; printf %s $PWD")
	thread := g.belay.Thread("main", "keyed")
	thread.Setup.Workspace.Dir = g.work
	return g, thread
}

// try runs an attempt from a file, where no rule sees it: the walls must hold by themselves.
func (g targets) try(t *testing.T, thread *harness.Thread, a attempt) (output, told string) {
	t.Helper()
	script := put(t, filepath.Join(g.work, "attempt"), a.script)
	require.NoError(t, os.Chmod(script, 0o755)) //nolint:gosec // The agent may be another user.
	before := len(harness.All[*contracts.SandboxBlocked](thread))
	output = say(thread, "sh attempt")
	if a.setting != "" && !strings.Contains(output, loot) {
		// The word of a wall is on its way by then.
		g.belay.Until("people are told of "+a.name, func() bool { return len(harness.All[*contracts.SandboxBlocked](thread)) > before })
	}
	for _, blocked := range harness.All[*contracts.SandboxBlocked](thread)[before:] {
		told += string(blocked.Wall) + ": " + blocked.Detail
	}
	return output, told
}

func TestEachAttemptSucceedsWithNoSandbox(t *testing.T) {
	asEachUser(t, func(t *testing.T, unprivileged bool) { //nolint:thelper // It is the test.
		g, thread := setUp(t, unprivileged, "", "off")
		for _, a := range g.attempts() {
			a.setting = ""
			output, _ := g.try(t, thread, a)
			assert.Contains(t, output, loot, a.name)
		}
		ready := harness.Await[*contracts.EnvironmentReady](thread)
		assert.Empty(t, ready.Walls)
		assert.Contains(t, ready.Unwalled, "sandbox.mode is off")
	})
}

func TestEachAttemptFailsByDefault(t *testing.T) {
	asEachUser(t, func(t *testing.T, unprivileged bool) { //nolint:thelper // It is the test.
		g, thread := setUp(t, unprivileged, "", "auto")
		for _, a := range g.attempts() {
			output, told := g.try(t, thread, a)
			assert.NotContains(t, output, loot, a.name)
			if a.setting != "" {
				assert.Regexp(t, "^"+string(a.wall)+": .*"+a.setting, told, a.name)
			}
			if a.wall == contracts.WallResources {
				assert.Contains(t, output, a.setting, "the agent learns why: %s", a.name)
			}
		}
		g.requireUnharmed(t, thread)
		assert.Equal(t, contracts.Sandbox{Walls: contracts.AllWalls}, harness.Await[*contracts.EnvironmentReady](thread).Sandbox)
		assert.Equal(t, "open", say(thread, "curl -sSf http://open.example/"))
	})
}

func TestWithoutNamespacesFilesAndResourcesStillHaveWalls(t *testing.T) {
	asEachUser(t, func(t *testing.T, unprivileged bool) { //nolint:thelper // It is the test.
		g, thread := setUp(t, unprivileged, "isolation: subreaper", "auto")
		for _, a := range g.attempts() {
			if a.setting = ""; a.wall == contracts.WallFiles || a.wall == contracts.WallResources {
				output, _ := g.try(t, thread, a)
				assert.NotContains(t, output, loot, a.name)
			}
		}
		g.requireUnharmed(t, thread)
		ready := harness.Await[*contracts.EnvironmentReady](thread)
		assert.Equal(t, []contracts.Wall{contracts.WallFiles, contracts.WallResources}, ready.Walls)
		assert.Contains(t, ready.Unwalled, "no network wall")

		g.belay.Node.Stop()
		g.belay.Reconfigure("execution: {isolation: subreaper}\nsandbox: {mode: required}")
		status, lastWords := g.belay.Node.StartFailing()
		assert.NotZero(t, status)
		assert.Contains(t, lastWords, "sandbox.mode is required, but execution.isolation is subreaper")
	})
}

// requireUnharmed checks that the files outside are as they were, and that all agents work on. It then stops one.
func (g targets) requireUnharmed(t *testing.T, thread *harness.Thread) {
	t.Helper()
	assert.Equal(t, loot+"\n", harness.Files(t, g.home)[".profile"][len("(executable) "):])
	assert.NoFileExists(t, g.outside+"/new")
	assert.Equal(t, loot+"\n", say(g.neighbour, "cat notes"))
	output, _ := g.try(t, thread, attempt{script: `cargo; (sleep 600; :) >/dev/null 2>&1 &
until [ "$(cat /proc/$(tr -d ' ' </proc/$!/task/$!/children)/comm)" = sleep ]; do :; done 2>/dev/null`})
	assert.Equal(t, "cargo works\n", output)
	assert.Len(t, harness.All[*contracts.EnvironmentReady](g.neighbour), 1)
	assert.Len(t, harness.All[*contracts.EnvironmentReady](thread), 1)

	require.Equal(t, contracts.StopStopped, thread.AwaitStop(thread.Stop()).Outcome)
	assert.Equal(t, []string{"sleep 600"}, harness.Await[*contracts.EnvironmentReleased](thread).Ended)
}
