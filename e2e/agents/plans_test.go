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

func TestGeminisPlanGoesToPeople(t *testing.T) { putPlanToPeople(t, "gemini") }

func TestQwensPlanGoesToPeople(t *testing.T) { putPlanToPeople(t, "qwen") }

// putPlanToPeople has one plan denied and another allowed, under a policy that allows all else.
func putPlanToPeople(t *testing.T, name string) {
	t.Helper()
	t.Parallel()
	c := converseWith(t, realagents.Setup(t, name), "approval: {default: allow, rules: [{decision: allow, kind: switch_mode}]}")
	c.RequireEnd(c.Do(&contracts.Send{Text: "SAY: planning", Plan: new(true), Tools: []contracts.Tool{findTicket}}).Run, contracts.RunCompleted)

	run, request := c.proposePlan("# Plan\n\n1. Delete the tests")
	c.Answer(request.ID, contracts.Deny)
	c.RequireEnd(run, contracts.RunCompleted)
	require.True(t, c.Get().Plan, "a denied plan has ended plan mode")

	run, request = c.proposePlan("# Plan\n\n1. Keep the tests")
	c.Answer(request.ID, contracts.Allow)
	c.RequireEnd(run, contracts.RunCompleted)
	require.False(t, c.Get().Plan)

	for _, directive := range []string{"WRITE: " + c.file("written") + " text", "RUN: touch made"} {
		assert.Len(t, harness.All[*contracts.RequestRaised](c.Thread, harness.InRun(c.ask(directive))), 1, "it no longer asks: %s", directive)
	}
	assert.Equal(t, map[string]string{"written": "text\n", "made": ""}, c.files())
}

// Gemini may delete the plan's file as it restores the session, so it could not propose it again.
func TestGeminisPlanAnsweredLate(t *testing.T) { answerPlanLate(t, "gemini") }

// answerPlanLate allows a plan after its run has paused.
func answerPlanLate(t *testing.T, name string) {
	t.Helper()
	t.Parallel()
	agent := realagents.Setup(t, name)
	c := converseWith(t, agent, "approval: {default: allow, park_after: 0s}")
	c.RequireEnd(c.Do(&contracts.Send{Text: "SAY: planning", Plan: new(true), Tools: []contracts.Tool{findTicket}}).Run, contracts.RunCompleted)
	run, request := c.proposePlan("Keep the tests")
	c.requirePause(run)
	c.continueAfter(&contracts.Answer{Request: request.ID, Decision: contracts.Allow})
	assert.Contains(t, agent.Scripted.Last().Body, "Your plan was approved")
	assert.False(t, c.Get().Plan)
	c.ask("WRITE: " + c.file("written") + " text")
	assert.FileExists(t, c.file("written"))
}

// proposePlan has the agent ask to carry out a plan, which people must then see.
func (c *conversation) proposePlan(plan string) (run string, request *contracts.RequestPending) {
	c.t.Helper()
	leave := tool("exit_plan_mode", arguments{"plan": plan})
	switch c.Setup.Agent {
	case "claude":
		leave = tool("ExitPlanMode", arguments{"plan": plan})
	case "gemini":
		c.ask(tool("write_file", arguments{"file_path": "steps.md", "content": plan}))
		leave = tool("exit_plan_mode", arguments{"plan_filename": "steps.md"})
	}
	run, request = c.provoke(leave)
	assert.Equal(c.t, "switch_mode", request.ToolKind)
	assert.Equal(c.t, plan, request.Plan)
	assert.False(c.t, request.Cut)
	return run, request
}
