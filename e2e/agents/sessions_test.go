//go:build linux

package agents

import (
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/realagents"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/residue"
)

// eachKeeper runs a test for one preset that keeps sessions, or with -agents.all for each.
func eachKeeper(t *testing.T, test func(*testing.T, realagents.Agent)) {
	t.Helper()
	t.Parallel()
	for _, p := range presets {
		if p.hasModel() && (p.name == "codex" || *withExtras) && (p.name != "claude" || withClaude) {
			t.Run(p.name, func(t *testing.T) {
				t.Parallel()
				test(t, realagents.Setup(t, p.name))
			})
		}
	}
}

// inOwnFolder begins a conversation in a workspace that can move.
func inOwnFolder(t *testing.T, d *harness.Deployment, name string, agent realagents.Agent) *conversation {
	t.Helper()
	return &conversation{Thread: d.Thread(name, agent.Name), t: t, belay: d, is: presetNamed(agent.Name), scripted: agent.Scripted}
}

// recall returns what the model has of the conversation, which the agent must have restored by itself.
func (c *conversation) recall() string {
	c.t.Helper()
	reply := c.Reply(c.ask("RECALL:"))
	require.Equal(c.t, c.is.restoredBy, c.restored())
	return reply
}

func (c *conversation) homesOn(node *harness.Service) []string {
	homes, err := filepath.Glob(filepath.Join(node.Data, "execution", "homes", c.Thread.Thread+"-*"))
	require.NoError(c.t, err)
	return homes
}

// savedSessions returns the text of all copies that the store has for the thread.
func (c *conversation) savedSessions() string {
	var text strings.Builder
	for _, name := range c.Objects() {
		if !strings.Contains(name, "sessions/") {
			continue
		}
		object, err := blob.Open(c.t.Context(), c.belay.JS, c.Project, contracts.SessionObject(c.Thread.Thread, filepath.Base(name)))
		require.NoError(c.t, err)
		content, err := gzip.NewReader(object)
		require.NoError(c.t, err)
		_, err = io.Copy(&text, content) //nolint:gosec // The test has made it.
		require.NoError(c.t, err)
	}
	return text.String()
}

func TestASessionGoesWithItsThread(t *testing.T) {
	eachKeeper(t, func(t *testing.T, agent realagents.Agent) { //nolint:thelper // It is the test.
		d := harness.Start(t, harness.Options{
			Walled: true, NodeEnv: append(agent.Env, "ACME="+secret),
			Config: "approval: {default: allow}\nagents: {" + agent.Name + ": {pass_env: [ACME]}}",
		})
		c := inOwnFolder(t, d, "t", agent)
		c.ask("RUN: echo $ACME; pwd")
		first := c.ask("SAY: the first stone")
		c.ask("SAY: the second stone")
		source := harness.Await[*contracts.EnvironmentReady](c.Thread).Workspace
		assert.Contains(t, c.savedSessions(), "[masked:ACME]")
		assert.NotContains(t, c.savedSessions(), secret)
		assert.Empty(t, residue.Of(t, "first stone", agent.Home), "the user's HOME has the session")

		fork := inOwnFolder(t, d, "fork", agent)
		fork.Do(&contracts.Fork{From: "t", Run: first})

		// The thread moves.
		other := d.Add("execution")
		require.NoError(t, d.Client.Drain(t.Context(), c.Get().Node))
		c.Await("environment.released")
		assert.Regexp(t, "(?s)first stone.*second stone", c.recall())
		assert.Len(t, c.homesOn(other), 1)
		d.Until("the first node has removed the HOME", func() bool { return len(c.homesOn(d.Node)) == 0 })

		if *withExtras {
			c.Await("thread.rewound", after(c.Do(&contracts.Rewind{Run: first}).Seq))
			recalled := c.recall()
			assert.Contains(t, recalled, "first stone")
			assert.NotContains(t, recalled, "second stone")

			c.Do(new(contracts.Archive))
			d.Until("the archive has removed the HOME", func() bool { return len(c.homesOn(other)) == 0 })
			c.Do(new(contracts.Unarchive))
			assert.Contains(t, c.recall(), "first stone")
		}

		// The fork outlives it, and knows no later turn.
		c.Do(new(contracts.Delete))
		d.Until("the thread is erased", func() bool { return len(c.Objects())+len(c.homesOn(other)) == 0 })
		recalled := fork.recall()
		assert.Contains(t, recalled, "first stone")
		assert.GreaterOrEqual(t, strings.Count(agent.Scripted.Last().Body, "first stone"), 2, "the session lacks the run's reply")
		assert.NotContains(t, recalled, "second stone")
		assert.NotContains(t, recalled, source)

		// A redaction leaves no copy of its session.
		said := fork.Await("message.queued", after(0))
		fork.Await("thread.redacted", after(fork.Do(&contracts.Redact{Events: []uint64{said.Seq}}).Seq))
		assert.Empty(t, fork.savedSessions())
		d.Until("the redaction has removed the HOME", func() bool { return len(fork.homesOn(other)) == 0 })
	})
}

func TestALoginThatAnAgentRefreshesReachesItsUser(t *testing.T) {
	t.Parallel()
	const name = ".codex/.credentials.json"
	const login = `{"docs": {"refresh_token": "%s", "expires_at": %d}}`
	agent := realagents.Setup(t, "codex")
	users := filepath.Join(agent.Home, name)
	require.NoError(t, os.WriteFile(users, fmt.Appendf(nil, login, secret, 1), 0o600))
	d := harness.Start(t, harness.Options{NodeEnv: agent.Env, Walled: true, Config: "approval: {default: allow}"})
	c := inOwnFolder(t, d, "t", agent)

	run := c.ask(fmt.Sprintf("RUN: cat ~/%[1]s; echo '"+login+"' >~/%[1]s", name, "rotated", 2))
	assert.Contains(t, c.Reply(run), "[masked:LOGIN]")
	assert.NotContains(t, c.savedSessions(), secret)
	d.Until("the user has the refresh", func() bool { return len(residue.Of(t, "rotated", agent.Home)) == 1 })
}

func TestASessionFromTheUsersHomeIsBroughtIn(t *testing.T) {
	eachKeeper(t, func(t *testing.T, agent realagents.Agent) { //nolint:thelper // It is the test.
		d := harness.Start(t, harness.Options{NodeEnv: agent.Env, Walled: true, Config: "sandbox: {mode: 'off'}"})
		reconfigure := func(config string) {
			d.Reconfigure(config)
			d.Node.Stop()
			d.Node.Start()
		}
		c := bringIn(t, d, agent, func() { reconfigure("{}") })
		if *withExtras { // The user's HOME still has the session, as it was.
			reconfigure("sandbox: {mode: 'off'}")
			assert.Contains(t, c.Reply(c.ask("RECALL:")), "inside")
			assert.Equal(t, "transcript", c.restored())
		}
		c.eraseFrom(agent)
	})
}

// bringIn has two threads begin in the user's HOME, and one go on in its own after wallIn.
func bringIn(t *testing.T, d *harness.Deployment, agent realagents.Agent, wallIn func()) *conversation {
	t.Helper()
	c, neighbour := inOwnFolder(t, d, "t", agent), inOwnFolder(t, d, "neighbour", agent)
	c.ask("SAY: " + marker)
	neighbour.ask("SAY: next door")
	wallIn()
	require.NotEmpty(t, residue.Of(t, marker, agent.Home))

	assert.Contains(t, c.recall(), marker)
	require.Len(t, c.homesOn(d.Node), 1)
	assert.Empty(t, residue.Of(t, "next door", c.homesOn(d.Node)...))
	if *withExtras { // It comes in only once.
		c.ask("SAY: inside")
		c.AwaitStop(c.Stop())
		assert.Contains(t, c.recall(), "inside")
	}
	return c
}

func (c *conversation) eraseFrom(user realagents.Agent) {
	c.Do(new(contracts.Delete))
	c.belay.Until("the node has erased the thread", func() bool { return len(c.noted()) == 0 })
	assert.Empty(c.t, residue.Of(c.t, marker, user.Home, c.belay.Node.Data))
	assert.NotEmpty(c.t, residue.Of(c.t, "next door", user.Home))
}
