//go:build linux

package agents

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

func TestCodexHearsReasons(t *testing.T) { hearReasons(t, "codex") }

func TestOpencodeHearsReasons(t *testing.T) { hearReasons(t, "opencode") }

const ruleWithAReason = `approval: {rules: [{decision: deny, command: "touch forbidden", reason: "SAY: as the rule says"}]}`

// hearReasons returns its conversation, so that other checks can use the same process.
func hearReasons(t *testing.T, name string) *conversation {
	t.Helper()
	t.Parallel()
	c := converseWith(t, realagents.Setup(t, name), ruleWithAReason)
	c.hearReasons()
	return c
}

// hearReasons needs ruleWithAReason. The reasons are directives, so the model shows
// that it has heard one by obeying it.
func (c *conversation) hearReasons() {
	t := c.t
	run := c.denyWithReason()
	// Claude is interrupted as its model begins to reply, and a scripted one can be quicker.
	if c.Setup.Agent != "claude" {
		assert.NotRegexp(t, `(?s)DONE.*DONE`, c.Reply(run), "the model went on before it had the reason")
	}
	assert.Contains(t, c.Reply(c.ask("RUN: touch forbidden")), "as the rule says")
	assert.NoFileExists(t, c.file("forbidden"))

	c.denyOneOfTwo()
	assert.Len(t, harness.All[*contracts.EnvironmentReady](c.Thread), 1)
}

func (c *conversation) denyWithReason() (run string) {
	run, first := c.propose("touch by-npm")
	denied := c.Do(&contracts.Answer{Request: first.ID, Decision: contracts.Deny, Reason: "RUN: touch by-yarn"})
	second := c.nextRequest(run, denied.Seq)
	require.Equal(c.t, "touch by-yarn", second.Command)
	c.Answer(second.ID, contracts.Allow)

	c.RequireEnd(run, contracts.RunCompleted)
	assert.Equal(c.t, contracts.ToolDenied, c.AwaitResult(first.Call).Outcome)
	assert.NoFileExists(c.t, c.file("by-npm"))
	assert.FileExists(c.t, c.file("by-yarn"))
	return run
}

// denyOneOfTwo allows the first of two parallel calls, whose result must not be lost.
func (c *conversation) denyOneOfTwo() {
	c.write("first.sh", "echo made-$((6*7))")
	run, request := c.provoke("PARALLEL: sh first.sh ;; touch second")
	other := func() *contracts.RequestPending {
		return harness.Await[*contracts.RequestPending](c.Thread, harness.InRun(run), harness.Where(func(r *contracts.RequestPending) bool { return r.ID != request.ID }))
	}
	first := request
	if first.Command != "sh first.sh" { // Codex asks for both at once, in any order.
		first = other()
	}
	c.Answer(first.ID, contracts.Allow)
	c.AwaitResult(first.Call) // A denial makes Codex kill what runs.
	second := request
	if second == first {
		second = other()
	}
	c.Do(&contracts.Answer{Request: second.ID, Decision: contracts.Deny, Reason: "SAY: one is enough"})

	c.RequireEnd(run, contracts.RunCompleted)
	assert.Contains(c.t, c.Reply(run), "one is enough")
	assert.NoFileExists(c.t, c.file("second"))
	assert.Regexp(c.t, `(?s)PARALLEL.*made-42`, c.Reply(c.ask("RECALL:")))
}

func (c *conversation) nextRequest(run string, seq uint64) *contracts.RequestPending {
	c.t.Helper()
	return harness.Await[*contracts.RequestPending](c.Thread, harness.InRun(run), func(e contracts.Event) bool { return e.Seq > seq })
}
