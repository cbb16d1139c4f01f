//go:build linux

package agents

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

func TestGeminiHearsReasonsAndTakesBackABrokenReply(t *testing.T) {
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
	c := converseWith(t, agent, ruleWithAReason)
	c.hearReasons()

	breaks.Store(true)
	run := c.ask("SAY: the whole reply")
	assert.Contains(t, c.Reply(run), "half a rep")
	var words contracts.Words
	for _, piece := range harness.All[*contracts.AgentText](c.Thread, harness.InRun(run)) {
		words = words.With(piece)
	}
	assert.Equal(t, "the whole reply", words.String())
}

func TestQwenHearsReasonsWakesAndClears(t *testing.T) {
	c := hearReasons(t, "qwen")

	c.write("wait.sh", "until rm go; do sleep 0.1; done; exit 1")
	run, command := c.provoke(`TOOL: run_shell_command {"command": "sh wait.sh", "is_background": true}`)
	answer := c.Answer(command.ID, contracts.Allow)
	c.RequireEnd(run, contracts.RunCompleted)
	c.write("go", "")
	own := c.awaitOwnRun(answer.Seq)
	c.RequireEnd(own, contracts.RunCompleted)
	assert.Contains(t, c.Reply(own), "DONE")

	c.rememberWhatFollowsAClear()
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
