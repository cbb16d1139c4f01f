//go:build linux

package agents

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

// A conversation is one thread with a real agent, on a Belay of its own.
type conversation struct {
	*harness.Thread
	t     *testing.T
	belay *harness.Deployment
	dir   string
}

func converse(t *testing.T, agent realagents.Agent) *conversation {
	t.Helper()
	return converseWith(t, agent, "")
}

// converseWith adds sections to the configuration.
func converseWith(t *testing.T, agent realagents.Agent, config string) *conversation {
	t.Helper()
	dir := t.TempDir()
	d := harness.Start(t, harness.Options{Config: fmt.Sprintf("execution: {workspace_roots: [%q]}\n%s", dir, config), NodeEnv: agent.Env})
	c := &conversation{Thread: d.Thread("t", agent.Name), t: t, belay: d, dir: dir}
	c.Setup.Workspace.Dir, c.Setup.Model = dir, agent.Model
	return c
}

// ask sends a message that needs no approval, and returns its run once that is complete.
func (c *conversation) ask(text string, attachments ...contracts.Attachment) string {
	c.t.Helper()
	run := c.Do(&contracts.Send{Text: text, Attachments: attachments}).Run
	c.RequireEnd(run, contracts.RunCompleted)
	return run
}

// provoke sends a message, and waits for the request that it leads to.
func (c *conversation) provoke(text string) (run string, request *contracts.RequestPending) {
	c.t.Helper()
	run = c.Do(&contracts.Send{Text: text, Tools: []contracts.Tool{findTicket}}).Run
	return run, harness.Await[*contracts.RequestPending](c.Thread, harness.InRun(run))
}

// propose has the model call for a command, and waits until the agent asks about it.
func (c *conversation) propose(command string) (run string, request *contracts.RequestPending) {
	c.t.Helper()
	run, request = c.provoke("RUN: " + command)
	require.Equal(c.t, "execute", request.ToolKind)
	require.Equal(c.t, command, request.Command)
	return run, request
}

// begin has the agent run a script, and leaves it running. Agents look at what a
// command does, and some would refuse a bare sleep.
func (c *conversation) begin(script string) (run, call string) {
	c.t.Helper()
	c.write("script.sh", script)
	run, request := c.propose("sh script.sh")
	c.Answer(request.ID, contracts.Allow)
	return run, request.Call
}

func (c *conversation) file(name string) string { return filepath.Join(c.dir, name) }

func (c *conversation) write(name, content string) {
	c.t.Helper()
	require.NoError(c.t, os.WriteFile(c.file(name), []byte(content), 0o600))
}

func (c *conversation) running(command string) bool {
	return slices.ContainsFunc(c.belay.AgentProcesses(), func(line string) bool { return strings.TrimSpace(line) == command })
}

func (c *conversation) awaitRunning(command string) {
	c.t.Helper()
	c.belay.Until(command+" runs", func() bool { return c.running(command) })
}

// restored says how the latest agent process came by the conversation.
func (c *conversation) restored() string {
	environments := harness.All[*contracts.EnvironmentReady](c.Thread)
	return environments[len(environments)-1].Restored
}
