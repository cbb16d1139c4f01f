//go:build linux

package agents

import (
	"bytes"
	"encoding/base64"
	"image"
	"image/png"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/model"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

// holdConversation takes an agent through every step in one thread, because
// agents are slow to start. restoredBy is how it should get its session back.
func holdConversation(t *testing.T, name, restoredBy string) {
	t.Helper()
	t.Parallel()
	agent := realagents.Setup(t, name)
	allowImages(t, &agent)
	addLookalike(t, agent)
	c := converse(t, agent)
	agent.NeverAskIn(t, c.dir)

	c.approve()
	c.deny()
	c.askBeforeWriting()
	c.refuseCommands()
	if name == "opencode" {
		c.useOwnPermissions()
	}
	c.answerQueries()
	c.useTaskTools()
	c.approveLookalike()
	c.hideToken()
	c.useChosenModel()
	c.attach(agent.Scripted)
	c.restartDuringSleep()
	assert.Equal(t, restoredBy, c.restored(), "after the restart")
	c.stopDuringSleep()
	c.remember()
	assert.Equal(t, restoredBy, c.restored(), "after the Stop")

	// A restored session must not fall back to the user's own settings.
	c.useChosenModel()
	c.deny()
	c.changeSettings(agent.Scripted)
}

func (c *conversation) approve() {
	run, request := c.propose("touch approved && echo made-$((6*7))")
	require.NoFileExists(c.t, c.file("approved"))
	c.Answer(request.ID, contracts.Allow)

	c.RequireEnd(run, contracts.RunCompleted)
	result := c.AwaitResult(request.Call)
	assert.Equal(c.t, contracts.ToolCompleted, result.Outcome)
	assert.Contains(c.t, result.Output, "made-42")
	assert.Regexp(c.t, `(?s)DONE .*made-42`, c.Reply(run))
	assert.FileExists(c.t, c.file("approved"))
}

func (c *conversation) deny() {
	run, request := c.propose("touch denied")
	c.Answer(request.ID, contracts.Deny)

	c.RequireEnd(run, contracts.RunCompleted)
	assert.Equal(c.t, contracts.ToolDenied, c.AwaitResult(request.Call).Outcome)
	assert.NoFileExists(c.t, c.file("denied"))
}

func (c *conversation) useChosenModel() {
	assert.Contains(c.t, c.Reply(c.ask("MODEL:")), "MODEL "+realagents.ChosenModel)
}

func (c *conversation) attach(scripted *model.Model) {
	const note = "the key is under the third stone"
	var picture bytes.Buffer
	require.NoError(c.t, png.Encode(&picture, image.NewGray(image.Rect(0, 0, 32, 32))))

	text, err := c.belay.Client.Attach(c.t.Context(), c.Thread.Thread, "note.txt", strings.NewReader(note))
	require.NoError(c.t, err)
	photo, err := c.belay.Client.Attach(c.t.Context(), c.Thread.Thread, "photo.png", bytes.NewReader(picture.Bytes()))
	require.NoError(c.t, err)

	c.ask("SAY: read\n", text, photo)
	assert.True(c.t, scripted.Heard(note), "the text did not reach the model")
	assert.True(c.t, scripted.Heard(base64.StdEncoding.EncodeToString(picture.Bytes())), "the image did not reach the model")
}

func (c *conversation) restartDuringSleep() {
	run, call := c.begin("sleep 601")
	c.awaitRunning("sleep 601")
	followUp := c.SendAs(contracts.ModeRestart, "SAY: changed course")

	started := c.Await("run.started", harness.Where(func(r *contracts.RunStarted) bool { return r.Message == followUp.Message }))
	assert.False(c.t, c.running("sleep 601"), "the sleep lives as the follow-up starts")
	assert.Less(c.t, c.Await("environment.released").Seq, started.Seq)
	c.RequireEnd(run, contracts.RunRestarted)
	c.requireCutShort(call)
	c.RequireEnd(started.Run, contracts.RunCompleted)
	assert.Contains(c.t, c.Reply(started.Run), "changed course")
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

func (c *conversation) remember() {
	recalled := c.Reply(c.ask("RECALL:"))
	assert.Regexp(c.t, `(?s)RECALLED.*RUN touch approved.*made-42.*SAY changed course`, recalled)
}

// refuseWithoutLogin expects a failed run whose error has the remedy.
func refuseWithoutLogin(t *testing.T, name, remedy string) {
	t.Helper()
	agent := realagents.Setup(t, name)
	logOut(t, &agent)
	c := converse(t, agent)

	ended := c.RequireEnd(c.Send("SAY: hello").Run, contracts.RunFailed)
	assert.Contains(t, ended.Error, "not logged in")
	assert.Contains(t, ended.Error, remedy)
	c.belay.AwaitNoAgents()
}
