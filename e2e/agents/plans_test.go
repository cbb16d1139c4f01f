//go:build linux

package agents

import (
	"strconv"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

// putPlanToPeople has one plan denied and another allowed, under a policy that allows all else.
func (c *conversation) putPlanToPeople() {
	run, request := c.proposePlan("# Plan\n\n1. Delete the tests")
	c.Answer(request.ID, contracts.Deny)
	c.RequireEnd(run, contracts.RunCompleted)
	require.True(c.t, c.Get().Plan, "a denied plan has ended plan mode")

	run, request = c.proposePlan("# Plan\n\n1. Keep the tests")
	c.Answer(request.ID, contracts.Allow)
	c.RequireEnd(run, contracts.RunCompleted)
	require.False(c.t, c.Get().Plan)
	assert.NotContains(c.t, c.Reply(run), "MODE_UPDATE")
	assert.Len(c.t, harness.All[*contracts.RequestPending](c.Thread, harness.InRun(run)), 1)

	for _, directive := range []string{"WRITE: " + c.file("written") + " text", "RUN: touch made"} {
		assert.Len(c.t, harness.All[*contracts.RequestRaised](c.Thread, harness.InRun(c.ask(directive))), 1, "it no longer asks: %s", directive)
	}
	assert.Equal(c.t, map[string]string{"written": "text\n", "made": ""}, c.files())
}

// allowPlanLate allows a plan after its run has paused. Gemini may delete the plan's file
// as it restores the session, so it could not propose it again.
func (c *conversation) allowPlanLate() {
	run, request := c.proposePlan("Keep the tests")
	c.requirePause(run)
	c.continueAfter(&contracts.Answer{Request: request.ID, Decision: contracts.Allow})
	assert.Contains(c.t, c.scripted.Last().Body, "Your plan was approved")
	assert.False(c.t, c.Get().Plan)
	c.ask("WRITE: " + c.file("written") + " text")
	assert.FileExists(c.t, c.file("written"))
}

// proposePlan has the agent ask to carry out a plan, which people must then see.
func (c *conversation) proposePlan(plan string) (run string, request *contracts.RequestPending) {
	c.t.Helper()
	leave := tool("exit_plan_mode", arguments{"plan": plan})
	switch c.Setup.Agent {
	case "claude":
		leave = tool("ExitPlanMode", arguments{"plan": plan})
	case "codex":
		leave = "PLAN: " + strconv.Quote(plan)
	case "gemini":
		c.ask(tool("write_file", arguments{"file_path": "steps.md", "content": plan}))
		leave = tool("exit_plan_mode", arguments{"plan_filename": "steps.md"})
	}
	run, request = c.provoke(leave)
	assert.Equal(c.t, "switch_mode", request.ToolKind)
	assert.Equal(c.t, plan, strings.TrimSuffix(request.Plan, "\n"))
	assert.False(c.t, request.Cut)
	return run, request
}
