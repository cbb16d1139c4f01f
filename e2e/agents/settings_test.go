//go:build linux

package agents

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

// otherModel is chosen for an agent that has no model with efforts.
const otherModel = "scripted-other"

// offer returns what the agent has last said that it can do.
func (c *conversation) offer() contracts.Offer {
	c.t.Helper()
	offer := c.Get().Offer
	require.NotNil(c.t, offer)
	return *offer
}

// askBeforeWriting denies an edit.
func (c *conversation) askBeforeWriting() {
	run, request := c.provoke("WRITE: " + c.file("unwritten") + " text")
	assert.Equal(c.t, "edit", request.ToolKind)
	c.Answer(request.ID, contracts.Deny)
	c.RequireEnd(run, contracts.RunCompleted)
	assert.NoFileExists(c.t, c.file("unwritten"))
}

// refusal sends a message that must not run, and returns why: dispatch says that at once
// if it can know, and otherwise the node does, with the cause.
func (c *conversation) refusal(send *contracts.Send, cause contracts.Cause) string {
	c.t.Helper()
	receipt := c.Try(send)
	if err := receipt.Err(); err != nil {
		return err.Error()
	}
	started := c.Await("run.started", harness.Where(func(r *contracts.RunStarted) bool { return r.Message == receipt.Message }))
	ended := c.RequireEnd(started.Run, contracts.RunFailed)
	assert.Equal(c.t, cause, ended.Cause)
	return ended.Error
}

func (c *conversation) refuseCommands() {
	for _, command := range []string{"/logout", " /login", c.is.barred} {
		assert.Regexp(c.t, "would reach past this thread|without asking", c.refusal(&contracts.Send{Text: command}, contracts.CauseBarred), command)
	}
	assert.NotEmpty(c.t, c.offer().Commands)
}

// choose sends a message with other settings, and returns its run once that has started.
// Later messages leave the settings alone.
func (c *conversation) choose(text string, choice contracts.Choice) (run string) {
	c.t.Helper()
	c.Setup.Model = ""
	sent := c.Do(&contracts.Send{Text: text, Setup: contracts.Setup{Agent: choice.Agent, Model: choice.Model, Effort: choice.Effort}, Plan: choice.Plan})
	return c.Await("run.started", harness.Where(func(r *contracts.RunStarted) bool { return r.Message == sent.Message })).Run
}

// changeSettings changes all that the agent has with one message, as each change is a new start.
func (c *conversation) changeSettings() {
	can, scripted := c.is, c.scripted
	if !can.hasModel() {
		c.refuseSettings()
		return
	}
	choice, asked := contracts.Choice{Model: otherModel, Plan: &can.plans}, otherModel
	thinksHard := fmt.Sprintf("%q:%q", can.effortKey, can.effort)
	if can.thinker != "" {
		choice.Model, choice.Effort, asked = can.thinker, can.effort, filepath.Base(can.thinker)
		require.False(c.t, scripted.Heard(thinksHard), "the effort was in use before it was chosen")
	}
	run := c.choose("MODEL:", choice)
	c.RequireEnd(run, contracts.RunCompleted)
	assert.Regexp(c.t, `MODEL \S*`+regexp.QuoteMeta(asked), c.Reply(run))
	assert.NotContains(c.t, c.Reply(run), "MODE_UPDATE")
	assert.Equal(c.t, can.thinker != "", scripted.Heard(thinksHard), "whether the effort reached the model")
	offer := c.offer()
	assert.Equal(c.t, []string{choice.Model, choice.Effort}, []string{offer.Model, offer.Effort})
	assert.Equal(c.t, can.plans, offer.CanPlan)

	lacked := c.refusal(&contracts.Send{Text: "SAY: no", Setup: contracts.Setup{Effort: "frantic"}}, contracts.CauseUnsupported)
	assert.Contains(c.t, lacked, `has no effort "frantic"`)
	assert.Contains(c.t, lacked, contracts.Choices("effort", offer.Efforts))
	if !can.plans {
		assert.Contains(c.t, c.refusal(&contracts.Send{Text: "SAY: no", Plan: new(true)}, contracts.CauseUnsupported), "has no plan mode")
		return
	}
	c.editNothingInPlan()
}

// refuseSettings is for an agent that has none.
func (c *conversation) refuseSettings() {
	for lack, send := range map[string]*contracts.Send{
		`model "large": it offers no choice`: {Text: "true", Setup: contracts.Setup{Model: "large"}},
		`effort "high"`:                      {Text: "true", Setup: contracts.Setup{Effort: "high"}},
		"plan mode":                          {Text: "true", Plan: new(true)},
	} {
		assert.Contains(c.t, c.refusal(send, contracts.CauseUnsupported), "agent "+c.is.name+" has no "+lack)
	}
}

// settle gives each request of a run the same answer, and returns them when the run has ended.
func (c *conversation) settle(run string, decision contracts.Decision) (requests []*contracts.RequestPending) {
	c.t.Helper()
	for seq := uint64(0); ; {
		var next contracts.Event
		c.belay.Until("run "+run+" asks or ends", func() bool {
			events := c.Events()
			i := slices.IndexFunc(events, func(e contracts.Event) bool {
				return e.Seq > seq && e.Run == run && (e.Type == "request.pending" || e.Type == "run.ended")
			})
			if i >= 0 {
				next = events[i]
			}
			return i >= 0
		})
		request, asks := next.Data.(*contracts.RequestPending)
		if !asks {
			return requests
		}
		requests, seq = append(requests, request), next.Seq
		c.Answer(request.ID, decision)
	}
}

func (c *conversation) editNothingInPlan() {
	require.True(c.t, c.Get().Plan)
	// No one is asked. opencode withholds the tool, so its run fails, and holds the queue.
	run := c.Send(fmt.Sprintf(`TOOL: %s {"file_path": %q, "filePath": %[2]q, "content": "x"}`, c.writingTool(), c.file("planned"))).Run
	assert.Empty(c.t, c.settle(run, contracts.Allow))
	assert.NoFileExists(c.t, c.file("planned"))

	run = c.Send("RUN: sh -c 'touch planned'").Run
	c.settle(run, contracts.Deny)
	assert.NoFileExists(c.t, c.file("planned"))
	assert.True(c.t, c.Get().Plan)
}

func (c *conversation) writingTool() string {
	return map[string]string{"claude": "Write", "gemini": "write_file", "opencode": "write", "qwen": "write_file"}[c.Setup.Agent]
}

// useOwnPermissions is for opencode, in the repository of NeverAskIn.
func (c *conversation) useOwnPermissions() {
	run := c.Send("RUN: touch forbidden").Run
	assert.Empty(c.t, c.settle(run, contracts.Allow), "what its settings deny was asked about")
	assert.NoFileExists(c.t, c.file("forbidden"))

	// The first names an agent that does not ask, and the second starts a subagent.
	for _, command := range []string{"/loose", "/aside"} {
		run = c.Send(command + " RUN: touch loose").Run
		assert.Len(c.t, c.settle(run, contracts.Deny), 1, command)
		assert.NoFileExists(c.t, c.file("loose"))
	}
}

// takeChoicesBack expects the user's own model in a thread that had another.
func (c *conversation) takeChoicesBack() {
	c.RequireEnd(c.choose("SAY: before the defaults", contracts.Choice{Model: cmp.Or(c.is.thinker, otherModel), Effort: c.is.effort}), contracts.RunCompleted)

	run := c.choose("MODEL:", contracts.Choice{Model: contracts.Default, Effort: contracts.Default, Plan: new(false)})
	c.RequireEnd(run, contracts.RunCompleted)
	assert.Contains(c.t, c.Reply(run), "MODEL "+realagents.DefaultModel)
	assert.Contains(c.t, []string{"", contracts.Default}, c.offer().Effort)
	assert.Equal(c.t, c.is.restoredToDefaultsBy, c.restored())
	assert.Contains(c.t, c.Reply(c.ask("RECALL:")), "SAY before the defaults")
	c.askBeforeWriting()
}

func TestCodexKeepsItsLoginAndItsThreadWhateverItIsSent(t *testing.T) {
	t.Parallel()
	agent := realagents.Setup(t, "codex")
	login := filepath.Join(agent.Home, ".codex", "auth.json")
	require.NoError(t, os.WriteFile(login, fmt.Appendf(nil, `{"OPENAI_API_KEY": %q}`, realagents.OpenAIKey), 0o600))
	c := converse(t, agent)

	// Before the agent has started, only the node can refuse.
	assert.Equal(t, contracts.CauseBarred, c.RequireEnd(c.Send("/logout").Run, contracts.RunFailed).Cause)
	c.ask(`TOOL: start_task {"agent": "codex", "prompt": "/logout"}`)
	ended := c.Await("run.ended", func(e contracts.Event) bool { return e.Child != "" })
	assert.Equal(t, contracts.CauseBarred, ended.Data.(*contracts.RunEnded).Cause)
	assert.FileExists(t, login)

	c.AwaitStop(c.Stop())
	lacked := c.refusal(&contracts.Send{Text: "SAY: no", Setup: contracts.Setup{Model: "gpt-5.5", Effort: "frantic"}}, contracts.CauseUnsupported)
	assert.Regexp(t, `^agent codex has no effort "frantic" with this model: choose one of .*high`, lacked)
	assert.Equal(t, agent.Model, c.Get().Model)
}

func TestAThreadChangesItsAgentForCodexAndKeepsItsConversation(t *testing.T) {
	t.Parallel()
	c := converse(t, realagents.Setup(t, "codex"))
	c.Setup.Agent, c.Setup.Model = "shell", ""
	run := c.Send("echo SAY: ochre-$((6*7))").Run
	c.settle(run, contracts.Allow)

	run = c.choose("RECALL:", contracts.Choice{Agent: "codex"})
	c.RequireEnd(run, contracts.RunCompleted)
	assert.Equal(t, "transcript", c.restored())
	assert.Regexp(t, `(?s)RECALLED.*ochre-42`, c.Reply(run))
}

func TestOpencodeWithoutLogin(t *testing.T) {
	t.Parallel()
	agent := realagents.Setup(t, "opencode")
	logOut(t, &agent)
	// The proxy lets nothing through. opencode must start without npm, and reach its own server.
	var proxied atomic.Bool
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		proxied.Store(true)
		w.WriteHeader(http.StatusForbidden)
	}))
	t.Cleanup(proxy.Close)
	agent.Env, agent.Model = append(agent.Env, "HTTP_PROXY="+proxy.URL, "HTTPS_PROXY="+proxy.URL), ""
	c := converse(t, agent)

	ended := c.RequireEnd(c.Send("SAY: hello").Run, contracts.RunFailed)
	assert.Equal(t, contracts.CauseLogin, ended.Cause)
	assert.Contains(t, ended.Error, "opencode auth login")
	assert.Empty(t, harness.All[*contracts.MessageDelivered](c.Thread))
	assert.False(t, proxied.Load(), "its calls at the start have left the sandbox")
	assert.Empty(t, harness.All[*contracts.RequestRaised](c.Thread))

	free := c.belay.Thread("free", "opencode")
	free.Setup.Model = "opencode/big-pickle"
	free.Send("SAY: hello")
	free.Await("message.delivered")
	assert.Equal(t, free.Setup.Model, free.Get().Offer.Model)
	free.AwaitStop(free.Stop())
}
