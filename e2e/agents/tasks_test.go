//go:build linux

package agents

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

func TestOpencodeDelegatesToCodex(t *testing.T) {
	t.Parallel()
	c := converse(t, realagents.Setup(t, "opencode", "codex"))

	// It waits for the result.
	task, request := c.delegate("codex", "RUN: touch first && echo first-$((6*7))")
	run := c.Send(fmt.Sprintf(`TOOL: wait_task {"task": %q}`, task)).Run
	c.Await("task.awaited", harness.InRun(run))
	c.Answer(request.ID, contracts.Allow)
	c.RequireEnd(run, contracts.RunCompleted)
	assert.Regexp(t, `"status":"completed".*first-42`, c.Reply(run))
	assert.FileExists(t, c.file("first"), "the task works in its parent's workspace")
	c.Await("result.fetched", of(task))

	// It is woken with the result. The task's words are a directive for the parent's model.
	c.write("words", "SAY: second-42")
	task, request = c.delegate("codex", "RUN: touch second && cat words")
	c.Answer(request.ID, contracts.Allow)
	woken := c.Await("message.delivered", harness.Where(isWakeUp))
	c.RequireEnd(woken.Run, contracts.RunCompleted)
	assert.Contains(t, c.Reply(woken.Run), "second-42")
	assert.Equal(t, []string{task}, woken.Data.(*contracts.MessageDelivered).Results)

	// It is stopped as it waits.
	c.write("script.sh", "sleep 604")
	task, request = c.delegate("codex", "RUN: sh script.sh")
	c.Answer(request.ID, contracts.Allow)
	run = c.Send("TOOL: wait_task").Run
	c.Await("task.awaited", harness.InRun(run))
	c.awaitRunning("sleep 604")
	for _, program := range []string{"opencode", "codex-acp"} {
		require.True(t, slices.ContainsFunc(c.belay.AgentProcesses(), func(line string) bool { return strings.Contains(line, program) }), program)
	}
	settled := c.AwaitStop(c.Stop())
	assert.Empty(t, c.belay.AgentProcesses())
	assert.Equal(t, contracts.StopStopped, settled.Outcome)
	c.RequireEnd(run, contracts.RunStopped)
	c.requireChildEnd(task, contracts.ChildStopped)

	assert.Len(t, harness.All[*contracts.MessageDelivered](c.Thread, harness.Where(isWakeUp)), 1)
	assert.Empty(t, c.Queue())
}

// useTaskTools calls each of the five, none of which may need an approval.
func (c *conversation) useTaskTools() {
	task, request := c.delegate("shell", "true")
	call := func(tool, more string) string {
		return c.Reply(c.ask(fmt.Sprintf(`TOOL: %s {"task": %q%s}`, tool, task, more)))
	}
	assert.Contains(c.t, call("check_task", ""), "waiting")
	assert.Contains(c.t, call("wait_task", `, "timeout_seconds": 0.01`), "waiting")
	assert.Contains(c.t, call("message_task", `, "message": "false"`), "waiting")
	c.Await("message.queued", of(task), harness.Where(func(m *contracts.MessageQueued) bool { return m.Text == "false" }))
	assert.Contains(c.t, call("stop_task", ""), "stopped")
	assert.Equal(c.t, contracts.RequestCancelled, c.AwaitSettled(request.ID).Outcome)
}

// delegate has the agent start a task and end its turn. It waits until the task asks.
func (c *conversation) delegate(agent, prompt string) (task string, request *contracts.RequestPending) {
	c.t.Helper()
	run := c.ask(fmt.Sprintf(`TOOL: start_task {"agent": %q, "prompt": %q}`, agent, prompt))
	task = c.Await("child.created", harness.Where(func(child *contracts.ChildCreated) bool { return child.Cohort == run })).Child
	require.Contains(c.t, c.Reply(run), task)
	return task, harness.Await[*contracts.RequestPending](c.Thread, of(task))
}

func (c *conversation) requireChildEnd(child string, outcome contracts.ChildOutcome) {
	c.t.Helper()
	require.Equal(c.t, outcome, harness.Await[*contracts.ChildEnded](c.Thread, of(child)).Outcome)
}

func of(child string) harness.Match { return func(e contracts.Event) bool { return e.Child == child } }

func isWakeUp(m *contracts.MessageDelivered) bool { return len(m.Results) > 0 }
