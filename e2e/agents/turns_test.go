//go:build linux

package agents

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

func TestGeminiTakesBackABrokenReply(t *testing.T) {
	t.Parallel()
	agent := realagents.Setup(t, "gemini")
	var breaks atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.URL.Path, "stream") || !breaks.CompareAndSwap(true, false) {
			agent.Scripted.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = fmt.Fprint(w, `data: {"candidates": [{"content": {"role": "model", "parts": [{"text": "half a rep"}]}}]}`+"\n\n") // The reply shows a failure.
	}))
	t.Cleanup(server.Close)
	editSettings(t, &agent, func(text string) string {
		return regexp.MustCompile(`http://127\.0\.0\.1:\d+`).ReplaceAllString(text, server.URL)
	})
	c := converse(t, agent)

	breaks.Store(true)
	run := c.ask("SAY: the whole reply")
	assert.Contains(t, c.Reply(run), "half a rep")
	var words contracts.Words
	for _, piece := range harness.All[*contracts.AgentText](c.Thread, harness.InRun(run)) {
		words = words.With(piece)
	}
	assert.Equal(t, "the whole reply", words.String())
}

func TestQwenRemembersWhatFollowsAClear(t *testing.T) {
	t.Parallel()
	c := converse(t, realagents.Setup(t, "qwen"))
	c.rememberWhatFollowsAClear()
	assert.Equal(t, "transcript", c.restored())
}

// endBackgroundCommand has a command fail after its run. An agent whose tool cannot
// leave one in the background gets a script that does.
func (c *conversation) endBackgroundCommand() {
	c.write("wait.sh", "until rm go; do sleep 0.1; done; exit 1")
	c.write("detach.sh", "sh wait.sh </dev/null >/dev/null 2>&1 &")
	run, command := c.provoke(cmp.Or(toolboxes[c.is.name].background, c.commanding("sh detach.sh")))
	answer := c.Answer(command.ID, contracts.Allow)
	c.RequireEnd(run, contracts.RunCompleted)
	c.awaitRunning("sh wait.sh")
	assert.Equal(c.t, c.is.listsBackground, len(c.Get().Background) > 0, "whether Belay knows of the command")

	c.write("go", "")
	if c.is.wakes {
		own := c.awaitOwnRun(answer.Seq)
		c.RequireEnd(own, contracts.RunCompleted)
		assert.Contains(c.t, c.Reply(own), "DONE")
		return
	}
	c.belay.Until("the command has ended", func() bool { return !c.running("sh wait.sh") })
	c.requireSaid(c.Send(c.saying("next")).Run, "next")
	assert.Len(c.t, harness.All[*contracts.MessageQueued](c.Thread, of(""), after(answer.Seq)), 1, "it began a turn")
}

// startSubagent expects a native child that asks, or else that the model has no tool for one.
func (c *conversation) startSubagent() {
	sent := c.Send("SUBAGENT: RUN: touch delegated")
	if !c.is.subagents {
		assert.Contains(c.t, c.RequireEnd(sent.Run, contracts.RunFailed).Error, "the agent has no tool named Agent")
		c.Do(&contracts.Resume{})
		return
	}
	request := c.awaitSubagentsRequest(sent.Seq)
	c.Answer(request.ID, contracts.Allow)
	c.RequireEnd(sent.Run, contracts.RunCompleted)
	c.requireChildEnd(request.Child, contracts.ChildCompleted)
	assert.FileExists(c.t, c.file("delegated"))
}

// awaitSubagentsRequest returns the first request after seq, as the root shows it.
func (c *conversation) awaitSubagentsRequest(seq uint64) contracts.Request {
	c.t.Helper()
	child := c.Await("request.pending", after(seq)).Child
	require.NotEmpty(c.t, child, "the parent asked")
	require.Equal(c.t, contracts.ChildNative, harness.Await[*contracts.ChildCreated](c.Thread, of(child)).Kind)
	open := c.Get().Requests
	require.Len(c.t, open, 1)
	require.Equal(c.t, child, open[0].Child)
	return open[0]
}

// awaitOwnRun returns the first run after seq that the agent has begun by itself.
func (c *conversation) awaitOwnRun(seq uint64) string {
	c.t.Helper()
	return c.Await("message.delivered", func(e contracts.Event) bool {
		return e.Seq > seq && e.Data.(*contracts.MessageDelivered).Origin == contracts.OriginAgent
	}).Run
}

func (c *conversation) rememberWhatFollowsAClear() {
	c.ask("SAY: the old task")
	c.ask("/clear")
	assert.True(c.t, harness.Await[*contracts.SessionChanged](c.Thread).Cleared)
	c.ask("SAY: the new task")
	recalled := c.recallAfterAStop()
	assert.Contains(c.t, recalled, "the new task")
	assert.NotContains(c.t, recalled, "the old task")
}

func (c *conversation) recallAfterAStop() string {
	c.AwaitStop(c.Stop())
	c.belay.AwaitNoAgents()
	return c.Reply(c.ask("RECALL:"))
}
