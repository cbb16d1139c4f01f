//go:build linux && claude

package agents

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

func TestClaudeHearsWhyItsSubagentWasDenied(t *testing.T) {
	c := converse(t, realagents.Setup(t, "claude"))
	for _, text := range []string{"SUBAGENT: RUN: touch denied", inBackground("RUN: touch denied")} {
		run, request := c.provokeSubagent(text)
		c.Do(&contracts.Answer{Request: request.ID, Decision: contracts.Deny, Reason: "SAY: leave that file alone"})

		c.RequireEnd(run, contracts.RunCompleted)
		c.requireChildEnd(request.Child, contracts.ChildCompleted)
		assert.Contains(t, c.Reply(run), "leave that file alone")
		assert.NoFileExists(t, c.file("denied"))
	}
	// Claude may hear the reason before the news of its subagent's end, and then wakes for that.
	assert.Len(t, harness.All[*contracts.MessageDelivered](c.Thread, harness.Where(func(m *contracts.MessageDelivered) bool { return !m.Unprompted })), 2)
}

func TestClaudeIsWokenByABackgroundCommand(t *testing.T) {
	c := converse(t, realagents.Setup(t, "claude"))

	own := c.wake("RUN: touch by-npm #")
	first := c.nextRequest(own, 0)
	assert.Empty(t, c.Get().Background)
	denied := c.Do(&contracts.Answer{Request: first.ID, Decision: contracts.Deny, Reason: "RUN: touch by-yarn"})
	c.Answer(c.nextRequest(own, denied.Seq).ID, contracts.Allow)
	c.RequireEnd(own, contracts.RunCompleted)
	assert.NoFileExists(t, c.file("by-npm"))
	assert.FileExists(t, c.file("by-yarn"))

	own = c.wake("SAY: the build has failed")
	c.RequireEnd(own, contracts.RunCompleted)
	assert.Contains(t, c.Reply(own), "the build has failed")

	own = c.wake("STREAM:\\n")
	c.Await("agent.text", harness.InRun(own))
	assert.Equal(t, contracts.StopStopped, c.AwaitStop(c.Stop()).Outcome)
	c.RequireEnd(own, contracts.RunStopped)
	assert.Len(t, harness.All[*contracts.RunStarted](c.Thread), 6)
}

// wake has a command fail in the background after its run, and returns the run that
// follows. The model reads the command's description then, and takes it for a directive.
func (c *conversation) wake(directive string) (own string) {
	c.t.Helper()
	c.write("wait.sh", "until rm go; do sleep 0.1; done; exit 1")
	run, command := c.provoke(`TOOL: Bash {"command": "sh wait.sh", "run_in_background": true, "description": "` + directive + `"}`)
	answer := c.Answer(command.ID, contracts.Allow)
	c.RequireEnd(run, contracts.RunCompleted)
	require.Equal(c.t, []string{"sh wait.sh"}, c.Get().Background)

	c.write("go", "")
	own = c.awaitOwnRun(answer.Seq)
	over := c.Await("agent.background", after(answer.Seq), harness.Where(func(b *contracts.AgentBackground) bool { return len(b.Commands) == 0 }))
	assert.Less(c.t, c.Await("message.queued", after(answer.Seq)).Seq, over.Seq, "the thread seemed done in between")
	return own
}

func TestClaudeRemembersWhatFollowsAClear(t *testing.T) {
	c := converse(t, realagents.Setup(t, "claude"))
	c.rememberWhatFollowsAClear()
	assert.Equal(t, "resume", c.restored())

	c.ask("/compact")
	c.ask("SAY: after the summary")
	assert.Contains(t, c.recallAfterAStop(), "after the summary")
	assert.Len(t, harness.All[*contracts.SessionChanged](c.Thread), 1, "a compaction keeps the session")

	c.ask("/clear")
	assert.NotContains(t, c.recallAfterAStop(), "SAY")
}

func TestClaudeHearsWhyItsPlanWasDenied(t *testing.T) {
	c := converse(t, realagents.Setup(t, "claude"))
	c.RequireEnd(c.Do(&contracts.Send{Text: `TOOL: EnterPlanMode {}`, Tools: []contracts.Tool{findTicket}}).Run, contracts.RunCompleted)
	run, request := c.provoke(`TOOL: ExitPlanMode {"plan": "Delete the tests"}`)
	c.Do(&contracts.Answer{Request: request.ID, Decision: contracts.Deny, Reason: "SAY: keep the tests"})
	c.RequireEnd(run, contracts.RunCompleted)
	assert.Contains(t, c.Reply(run), "keep the tests")

	run, request = c.provoke(`TOOL: ExitPlanMode {"plan": "Keep them"}`)
	c.Answer(request.ID, contracts.Deny)
	c.RequireEnd(run, contracts.RunCompleted)
}
