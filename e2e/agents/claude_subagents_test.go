//go:build linux && claude

package agents

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

func TestClaudesSubagent(t *testing.T) {
	// A subagent's request must not make its parent pause.
	c := converseWith(t, realagents.Setup(t, "claude"), "approval: {park_after: 0s}")

	run, request := c.provokeSubagent("SUBAGENT: RUN: touch allowed && echo made-$((6*7))")
	c.Answer(request.ID, contracts.Allow)
	c.RequireEnd(run, contracts.RunCompleted)
	c.requireChildEnd(request.Child, contracts.ChildCompleted)
	assert.Contains(t, harness.Await[*contracts.ToolEnded](c.Thread, of(request.Child)).Output, "made-42")
	assert.Contains(t, harness.Await[*contracts.AgentText](c.Thread, of(request.Child)).Text, "DONE made-42")
	assert.Empty(t, harness.All[*contracts.ToolStarted](c.Thread, of("")))
	assert.Contains(t, c.Reply(run), "made-42")

	own := c.Do(&contracts.Send{Header: contracts.Header{Child: request.Child}, Text: "RECALL:"}).Run
	c.RequireEnd(own, contracts.RunCompleted)
	assert.Equal(t, request.Child, c.Await("run.started", harness.InRun(own)).Child)
	assert.Contains(t, c.Reply(own), "RUN touch allowed", "the child knows what its parent told it")

	run, request = c.provokeSubagent("SUBAGENT: RUN: touch stopped")
	c.stopSubagent(request)
	c.RequireEnd(run, contracts.RunStopped)
	assert.NoFileExists(t, c.file("stopped"))
}

func TestClaudeHoldsItsTurnForABackgroundSubagent(t *testing.T) {
	c := converse(t, realagents.Setup(t, "claude"))

	run, request := c.provokeSubagent(inBackground("RUN: touch allowed"))
	c.Await("agent.text", harness.InRun(run))
	c.Answer(request.ID, contracts.Allow)
	c.RequireEnd(run, contracts.RunCompleted)
	assert.FileExists(t, c.file("allowed"))
	ended := c.Await("child.ended", of(request.Child))
	assert.NotEmpty(t, harness.All[*contracts.AgentText](c.Thread, harness.InRun(run), after(ended.Seq)), "the parent answers the result in its run")

	// The same subagent gets more work.
	id := regexp.MustCompile(`agentId: (\w+)`).FindStringSubmatch(c.Reply(run))
	require.NotNil(t, id)
	again := c.Send(fmt.Sprintf(`TOOL: SendMessage {"to": %q, "summary": "More", "message": "RUN: touch stopped"}`, id[1]))
	resumed := c.awaitSubagentsRequest(again.Seq)
	assert.Equal(t, request.Child, resumed.Child)
	assert.Contains(t, harness.Await[*contracts.AgentNotice](c.Thread, of(request.Child), after(again.Seq)).Text, "touch stopped")
	c.Await("agent.text", harness.InRun(again.Run))
	c.stopSubagent(resumed)
	c.RequireEnd(again.Run, contracts.RunStopped)
}

func TestClaudesSubagentInATurnOfItsOwn(t *testing.T) {
	c := converse(t, realagents.Setup(t, "claude"))

	run, request := c.startSubagentAfterTheRun("allowed")
	c.Answer(request.ID, contracts.Allow)
	c.requireChildEnd(request.Child, contracts.ChildCompleted)
	assert.FileExists(t, c.file("allowed"))
	c.RequireEnd(run, contracts.RunCompleted)
	assert.Contains(t, c.Reply(c.ask("SAY: still here")), "still here")

	run, request = c.startSubagentAfterTheRun("stopped")
	c.stopSubagent(request)
	c.RequireEnd(run, contracts.RunStopped)
	assert.NoFileExists(t, c.file("stopped"))
}

// startSubagentAfterTheRun uses a background command, whose end wakes Claude for
// another run. The model then reads the command's description, and takes it for a directive.
func (c *conversation) startSubagentAfterTheRun(file string) (own string, request contracts.Request) {
	c.t.Helper()
	c.write("wait.sh", "until rm go; do sleep 0.1; done")
	run, command := c.provoke(`TOOL: Bash {"command": "sh wait.sh", "run_in_background": true, "description": "SUBAGENT: RUN: touch ` + file + ` #"}`)
	answer := c.Answer(command.ID, contracts.Allow)
	c.RequireEnd(run, contracts.RunCompleted)
	c.write("go", "")
	return c.awaitOwnRun(answer.Seq), c.awaitSubagentsRequest(answer.Seq)
}

func inBackground(prompt string) string {
	return fmt.Sprintf(`TOOL: Agent {"description": "Errand", "subagent_type": "general-purpose", "run_in_background": true, "prompt": %q}`, prompt)
}

func (c *conversation) provokeSubagent(text string) (run string, request contracts.Request) {
	c.t.Helper()
	sent := c.Send(text)
	return sent.Run, c.awaitSubagentsRequest(sent.Seq)
}

func (c *conversation) stopSubagent(request contracts.Request) {
	c.t.Helper()
	stop := c.Stop()
	require.Equal(c.t, contracts.StopStopped, c.AwaitStop(stop).Outcome)
	assert.Empty(c.t, c.belay.AgentProcesses())
	assert.Empty(c.t, c.Get().Requests)
	assert.Equal(c.t, contracts.RequestCancelled, c.AwaitSettled(request.ID).Outcome)
	assert.Equal(c.t, contracts.ToolNotExecuted, c.AwaitResult(request.Call).Outcome)
	assert.Equal(c.t, contracts.ChildStopped, harness.Await[*contracts.ChildEnded](c.Thread, of(request.Child), after(stop.Seq)).Outcome)
}
