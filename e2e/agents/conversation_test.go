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
	"github.com/belay-run/belay/e2e/internal/model"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

// A conversation is one thread with a real agent, on a Belay of its own.
type conversation struct {
	*harness.Thread
	t        testing.TB
	belay    *harness.Deployment
	dir      string
	is       preset
	scripted *model.Model
	// folders are the agent's HOME and TMPDIR, unless it has the node's.
	folders []string
	// memories are patterns for what a restored session must recall, in order.
	memories []string
}

func converse(tb testing.TB, agent realagents.Agent) *conversation {
	tb.Helper()
	return converseWith(tb, agent, "")
}

// converseWith adds sections to the configuration.
func converseWith(tb testing.TB, agent realagents.Agent, config string) *conversation {
	tb.Helper()
	dir := tb.TempDir()
	d := harness.Start(tb, harness.Options{Config: fmt.Sprintf("execution: {workspace_roots: [%q]}\n%s", dir, config), NodeEnv: agent.Env})
	c := &conversation{Thread: d.Thread("t", agent.Name), t: tb, belay: d, dir: dir, is: presetNamed(agent.Name), scripted: agent.Scripted}
	c.Setup.Workspace.Dir, c.Setup.Model = dir, agent.Model
	for _, pair := range agent.Env {
		if name, value, _ := strings.Cut(pair, "="); name == "HOME" || name == "TMPDIR" {
			c.folders = append(c.folders, value)
		}
	}
	return c
}

// commanding is the message that leads to a command.
func (c *conversation) commanding(command string) string {
	return either(c.is.hasModel(), "RUN: ", "") + command
}

// saying is the message that has the words for its reply. Use [conversation.requireSaid] on its run.
func (c *conversation) saying(words string) string {
	return either(c.is.hasModel(), "SAY: ", "echo ") + words
}

func (c *conversation) requireSaid(run, words string) {
	c.t.Helper()
	if !c.is.hasModel() {
		c.settle(run, contracts.Allow)
	}
	c.RequireEnd(run, contracts.RunCompleted)
	require.Contains(c.t, c.Reply(run), words)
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
	run, request = c.provoke(c.commanding(command))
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
	environments := harness.All[*contracts.EnvironmentReady](c.Thread, of(""))
	return environments[len(environments)-1].Restored
}

// starts counts the agent's processes so far.
func (c *conversation) starts() int {
	return len(harness.All[*contracts.EnvironmentReady](c.Thread, of("")))
}

func after(seq uint64) harness.Match { return func(e contracts.Event) bool { return e.Seq > seq } }
