//go:build linux

package agents

import (
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

const ruleWithAReason = `approval: {rules: [{decision: deny, command: "touch outlawed", reason: "SAY: as the rule says"}]}`

// hearReasons needs ruleWithAReason. The reasons are directives, so the model shows
// that it has heard one by obeying it.
func (c *conversation) hearReasons() {
	if !c.is.hasModel() {
		c.runNoReason()
		return
	}
	starts, run := c.starts(), c.denyWithReason()
	// A steer interrupts the model as it begins to reply, and a scripted one can be quicker.
	if !c.is.steers {
		assert.NotRegexp(c.t, `(?s)DONE.*DONE`, c.Reply(run), "the model went on before it had the reason")
	}
	assert.Contains(c.t, c.Reply(c.ask("RUN: touch outlawed")), "as the rule says")
	assert.NoFileExists(c.t, c.file("outlawed"))
	assert.Equal(c.t, starts, c.starts())
}

// runNoReason is for the shell, which would take a reason for a command.
func (c *conversation) runNoReason() {
	run, request := c.propose("touch by-npm")
	c.Do(&contracts.Answer{Request: request.ID, Decision: contracts.Deny, Reason: "touch by-yarn"})
	c.RequireEnd(run, contracts.RunCompleted)
	assert.Len(c.t, harness.All[*contracts.RequestRaised](c.Thread, harness.InRun(run)), 1)
	assert.NoFileExists(c.t, c.file("by-npm"))
	assert.NoFileExists(c.t, c.file("by-yarn"))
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
	starts := c.starts()
	run, first := c.provoke("PARALLEL: sh first.sh ;; touch second")
	other := func() *contracts.RequestPending {
		return harness.Await[*contracts.RequestPending](c.Thread, harness.InRun(run), harness.Where(func(r *contracts.RequestPending) bool { return r.ID != first.ID }))
	}
	if c.is.asksAtOnce {
		if second := other(); second.Command == "sh first.sh" { // They come in any order.
			first = second
		}
	}
	require.Equal(c.t, "sh first.sh", first.Command)
	allowed := c.Answer(first.ID, contracts.Allow)
	c.AwaitResult(first.Call)
	second := other()
	later := harness.All[*contracts.RequestRaised](c.Thread, harness.InRun(run), after(allowed.Seq))
	assert.Equal(c.t, c.is.asksAtOnce, len(later) == 0, "whether it asked for both before the first answer")
	c.Do(&contracts.Answer{Request: second.ID, Decision: contracts.Deny, Reason: "SAY: one is enough"})

	c.RequireEnd(run, contracts.RunCompleted)
	assert.Contains(c.t, c.Reply(run), "one is enough")
	assert.NoFileExists(c.t, c.file("second"))
	assert.Regexp(c.t, `(?s)PARALLEL.*made-42`, c.Reply(c.ask("RECALL:")))
	assert.Equal(c.t, starts, c.starts())
}

func (c *conversation) nextRequest(run string, seq uint64) *contracts.RequestPending {
	c.t.Helper()
	return harness.Await[*contracts.RequestPending](c.Thread, harness.InRun(run), after(seq))
}
