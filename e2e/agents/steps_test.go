//go:build linux

package agents

import (
	"bytes"
	"encoding/base64"
	"image"
	"image/png"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

func (c *conversation) approve() {
	run, request := c.propose("touch approved && echo made-$((6*7))")
	require.NoFileExists(c.t, c.file("approved"))
	c.Answer(request.ID, contracts.Allow)

	c.RequireEnd(run, contracts.RunCompleted)
	result := c.AwaitResult(request.Call)
	assert.Equal(c.t, contracts.ToolCompleted, result.Outcome)
	assert.Contains(c.t, result.Output, "made-42")
	assert.Regexp(c.t, either(c.is.hasModel(), `(?s)DONE .*made-42`, "made-42"), c.Reply(run))
	assert.FileExists(c.t, c.file("approved"))
	c.memories = append(c.memories, "RUN touch approved.*made-42")
}

func (c *conversation) deny() {
	run, request := c.propose("touch denied")
	c.Answer(request.ID, contracts.Deny)

	c.RequireEnd(run, contracts.RunCompleted)
	assert.Equal(c.t, contracts.ToolDenied, c.AwaitResult(request.Call).Outcome)
	assert.NoFileExists(c.t, c.file("denied"))
	assert.Equal(c.t, c.is.goesOnWhenDenied, strings.Contains(c.Reply(run), "DONE"), "whether it went on: %q", c.Reply(run))
}

func (c *conversation) useChosenModel() {
	assert.Contains(c.t, c.Reply(c.ask("MODEL:")), "MODEL "+realagents.ChosenModel)
}

func (c *conversation) attach() {
	const note = "the key is under the third stone"
	var picture bytes.Buffer
	require.NoError(c.t, png.Encode(&picture, image.NewGray(image.Rect(0, 0, 32, 32))))

	text, err := c.belay.Client.Attach(c.t.Context(), c.Thread.Thread, "note.txt", strings.NewReader(note))
	require.NoError(c.t, err)
	photo, err := c.belay.Client.Attach(c.t.Context(), c.Thread.Thread, "photo.png", bytes.NewReader(picture.Bytes()))
	require.NoError(c.t, err)

	c.ask("SAY: read\n", text, photo)
	assert.True(c.t, c.scripted.Heard(note), "the text did not reach the model")
	assert.True(c.t, c.scripted.Heard(base64.StdEncoding.EncodeToString(picture.Bytes())), "the image did not reach the model")
}

func (c *conversation) steer() {
	if !c.is.steers {
		c.restartDuringSleep(contracts.ModeSteer)
		return
	}
	sent := c.Send("STREAM:")
	c.belay.Until("the model speaks", func() bool { return strings.Contains(c.Reply(sent.Run), "tick 1 ") })

	steer := c.SendAs(contracts.ModeSteer, "SAY: changed course")
	delivered := c.Await("message.delivered", harness.Where(func(m *contracts.MessageDelivered) bool { return m.ID == steer.Message }))
	assert.Equal(c.t, sent.Run, delivered.Run)
	assert.True(c.t, delivered.Data.(*contracts.MessageDelivered).Steer)

	c.RequireEnd(sent.Run, contracts.RunCompleted)
	assert.Regexp(c.t, `(?s)tick 1 .*changed course`, c.Reply(sent.Run))
	assert.Empty(c.t, harness.All[*contracts.RunStarted](c.Thread, after(steer.Seq)))
	assert.Empty(c.t, harness.All[*contracts.EnvironmentClosing](c.Thread, of(""), after(sent.Seq)))
}

func (c *conversation) restartDuringSleep(mode contracts.Mode) {
	run, call := c.begin("sleep 601")
	c.awaitRunning("sleep 601")
	followUp := c.SendAs(mode, c.saying("changed course"))

	started := c.Await("run.started", harness.Where(func(r *contracts.RunStarted) bool { return r.Message == followUp.Message }))
	assert.False(c.t, c.running("sleep 601"), "the sleep lives as the follow-up starts")
	assert.Less(c.t, c.Await("environment.released", of(""), after(followUp.Seq)).Seq, started.Seq)
	c.RequireEnd(run, contracts.RunRestarted)
	c.requireCutShort(call)
	c.requireSaid(started.Run, "changed course")
	assert.Equal(c.t, c.is.restoredBy, c.restored())
	c.memories = append(c.memories, "SAY changed course")
}

func (c *conversation) stopDuringSleep() {
	run, call := c.begin("(setsid sleep 603 </dev/null >/dev/null 2>&1 &); sleep 602")
	c.awaitRunning("sleep 602")
	c.awaitRunning("sleep 603")

	settled := c.AwaitStop(c.Stop())
	assert.Empty(c.t, c.belay.AgentProcesses())
	assert.Equal(c.t, contracts.StopStopped, settled.Outcome)
	assert.Contains(c.t, []contracts.Proof{contracts.ProofNamespace, contracts.ProofSubreaper}, settled.Proof)
	c.RequireEnd(run, contracts.RunStopped)
	c.requireCutShort(call)
}

// requireCutShort allows for agents that call a killed command completed.
func (c *conversation) requireCutShort(call string) {
	c.t.Helper()
	result := c.AwaitResult(call)
	require.True(c.t, result.Outcome == contracts.ToolInterrupted || result.AfterCancel, "%+v", result)
}

func (c *conversation) restore() {
	if len(c.belay.AgentProcesses()) > 0 {
		c.AwaitStop(c.Stop())
	}
	if c.is.hasModel() {
		assert.Regexp(c.t, "(?s)RECALLED.*"+strings.Join(c.memories, ".*"), c.Reply(c.ask("RECALL:")))
		// A restored session must not fall back to the user's own settings.
		c.useChosenModel()
	}
	c.deny()
	assert.Equal(c.t, c.is.restoredBy, c.restored())
}

// refuseWithoutLogin expects a failed run whose error has the remedy.
func (c *conversation) refuseWithoutLogin() {
	ended := c.RequireEnd(c.Send("SAY: hello").Run, contracts.RunFailed)
	assert.Equal(c.t, contracts.CauseLogin, ended.Cause)
	assert.Contains(c.t, ended.Error, "not logged in")
	assert.Contains(c.t, ended.Error, c.is.login)
	c.belay.AwaitNoAgents()
}
