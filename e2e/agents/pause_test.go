//go:build linux

package agents

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

func TestCodexKeepsOneResultAndAsksAgainForTheOther(t *testing.T) {
	c := converseWith(t, realagents.Setup(t, "codex"), "approval: {park_after: 4s}")
	require.NoError(t, os.WriteFile(c.file("slow.sh"), []byte("sleep 6; echo ran >>first; echo slow-$((6*7))"), 0o600))
	// In this order, Codex itself forgets the result of the call that is answered first.
	run := c.Send("PARALLEL: echo ran >>second ;; sh slow.sh").Run
	first, second := c.AwaitPending("q1"), c.AwaitPending("q2")
	if first.Command != "sh slow.sh" {
		first, second = second, first
	}
	c.Answer(first.ID, contracts.Allow)

	c.requirePause(run)
	kept := c.AwaitResult(first.Call)
	assert.Equal(t, contracts.ToolCompleted, kept.Outcome)
	assert.Contains(t, kept.Output, "slow-42")
	assert.False(t, kept.AfterCancel)
	assert.Equal(t, contracts.ToolNotExecuted, c.AwaitResult(second.Call).Outcome)
	assert.NoFileExists(t, c.file("second"))

	c.restartEverything()
	open := c.Get().Requests
	require.Len(t, open, 1)
	require.Equal(t, second.ID, open[0].ID)

	reply := c.continueAfter(&contracts.Answer{Request: second.ID, Decision: contracts.Allow})
	assert.Regexp(t, `(?s)DONE .*slow-42`, reply, "the model still has the first result")
	c.requireRepeated(second)
	c.requireContent("first", "ran\n")
	c.requireContent("second", "ran\n")
}

func TestCodexAsksAgainForWhatIsStillUnanswered(t *testing.T) {
	c := converseWith(t, realagents.Setup(t, "codex"), "approval: {park_after: 2s}")
	c.requirePause(c.Send("PARALLEL: echo a >>log ;; echo b >>log").Run)
	allowed, denied := c.AwaitPending("q1"), c.AwaitPending("q2")

	c.requirePause(c.runAfter(c.Answer(allowed.ID, contracts.Allow)))
	assert.Len(t, harness.All[*contracts.RequestRepeated](c.Thread), 2)

	assert.Contains(t, c.continueAfter(&contracts.Answer{Request: denied.ID, Decision: contracts.Deny}), "denied")
	assert.Len(t, harness.All[*contracts.RequestRaised](c.Thread), 2)
	c.requireContent("log", map[string]string{"echo a >>log": "a\n", "echo b >>log": "b\n"}[allowed.Command])
}

func TestCodexAsksAgainForAnotherServersTool(t *testing.T) {
	agent := realagents.Setup(t, "codex")
	c := converseWith(t, agent, addLookalike(t, agent)+"approval: {park_after: 0s}")
	call := c.pauseFor(fileNote)
	assert.Contains(t, c.continueAfter(&contracts.Answer{Request: call.ID, Decision: contracts.Allow}), "filed a leaking tap")
	c.requireRepeated(call)
}

func TestCodexPausesBeforeItGivesUpOnAQuestion(t *testing.T) {
	c := converseWith(t, realagents.Setup(t, "codex"), "agents: {codex: {tool_timeout: 10s}}")
	q := queries[0]
	assert.Contains(t, c.continueAfter(&contracts.Answer{Request: c.pauseFor(q.directive).ID, Value: q.answer}), q.heard)
}

func (c *conversation) allowCommandLate() {
	command := c.pauseFor(c.commanding("echo ran >>log"))
	c.continueAfter(&contracts.Answer{Request: command.ID, Decision: contracts.Allow})
	c.requireRepeated(command)
	c.requireContent("log", "ran\n")
}

func (c *conversation) allowEditLate() {
	edit := c.pauseFor("WRITE: " + c.file("note") + " written")
	assert.Equal(c.t, "edit", edit.ToolKind)
	assert.NoFileExists(c.t, c.file("note"))
	c.continueAfter(&contracts.Answer{Request: edit.ID, Decision: contracts.Allow})
	c.requireRepeated(edit)
	c.requireContent("note", "written\n")
}

func (c *conversation) answerQueriesLate() {
	for _, q := range queries {
		request := c.pauseFor(q.directive)
		c.requireQuery(q, request)
		assert.Regexp(c.t, "(?s)DONE .*"+q.heard, c.continueAfter(&contracts.Answer{Request: request.ID, Value: q.answer}))
	}
}

// pauseFor sends a message that leads to one request, and leaves that unanswered.
func (c *conversation) pauseFor(text string) *contracts.RequestPending {
	c.t.Helper()
	run, request := c.provoke(text)
	c.requirePause(run)
	assert.Len(c.t, harness.All[*contracts.RequestRaised](c.Thread, harness.InRun(run)), 1)
	assert.Equal(c.t, contracts.ToolNotExecuted, c.AwaitResult(request.Call).Outcome)
	return request
}

func (c *conversation) requirePause(run string) {
	c.t.Helper()
	c.RequireEnd(run, contracts.RunPaused)
	require.Empty(c.t, c.belay.AgentProcesses())
}

// runAfter waits for the run that an answer leads to.
func (c *conversation) runAfter(answer contracts.Receipt) string {
	c.t.Helper()
	return c.Await("run.started", func(e contracts.Event) bool { return e.Seq > answer.Seq }).Run
}

// continueAfter answers a paused thread, and returns the reply with which it completes.
func (c *conversation) continueAfter(answer *contracts.Answer) string {
	c.t.Helper()
	run := c.runAfter(c.Do(answer))
	c.RequireEnd(run, contracts.RunCompleted)
	require.Empty(c.t, harness.All[*contracts.RequestRaised](c.Thread, harness.InRun(run)), "the continuation made a new request")
	return c.Reply(run)
}

// requireRepeated expects that the agent made the call once more, and was let through.
func (c *conversation) requireRepeated(request *contracts.RequestPending) {
	c.t.Helper()
	repeats := harness.All[*contracts.RequestRepeated](c.Thread, harness.Where(func(r *contracts.RequestRepeated) bool { return r.Request == request.ID }))
	require.Len(c.t, repeats, 1)
	require.Equal(c.t, contracts.ToolCompleted, c.AwaitResult(repeats[0].Call).Outcome)
}

func (c *conversation) requireContent(name, want string) {
	c.t.Helper()
	content, err := os.ReadFile(c.file(name))
	require.NoError(c.t, err)
	require.Equal(c.t, want, string(content), name)
}

func (c *conversation) restartEverything() {
	d := c.belay
	services := []*harness.Service{d.Node, d.Approval, d.Projection, d.Dispatch}
	for _, s := range services {
		s.Stop()
	}
	d.NATS.Stop()
	d.NATS.Start()
	for _, s := range services {
		s.Start()
	}
}
