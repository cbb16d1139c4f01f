package shellagent

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/coder/acp-go-sdk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRunsOnlyTheLastTextBlock(t *testing.T) {
	c := resumedAgent(t)
	const command = "cat; touch made; echo out; echo err >&2"
	c.prompt(acp.TextBlock("touch context"), acp.TextBlock(command), acp.ResourceLinkBlock("touch link", "touch link"))

	asked := c.answer("allow_once")
	assert.Equal(t, toolCall{Title: command, Kind: "execute", RawInput: object{"command": command}}, asked)
	assert.Equal(t, "pending", c.call.Status)

	assert.Equal(t, "end_turn", c.reply().Result.StopReason)
	assert.Equal(t, "out\nerr\n", c.said.String())
	assert.Equal(t, "completed", c.call.Status)
	assert.Equal(t, object{"exit_code": 0.0}, c.call.RawOutput)
	files, err := filepath.Glob(filepath.Join(c.dir, "*"))
	require.NoError(t, err)
	assert.Equal(t, []string{filepath.Join(c.dir, "made")}, files)
}

func continuation(t *testing.T, again any) acp.ContentBlock {
	t.Helper()
	block := acp.TextBlock("touch prose")
	require.NoError(t, block.Text.Meta.Set(Resumes, again))
	return block
}

func TestAsksAgainForTheCommandOfAContinuation(t *testing.T) {
	c := resumedAgent(t)
	c.prompt(acp.TextBlock("touch context"), continuation(t, "echo again"))
	assert.Equal(t, "echo again", c.answer("allow_once").Title)
	assert.Equal(t, "end_turn", c.reply().Result.StopReason)
	assert.Equal(t, "again\n", c.said.String())
}

func TestAContinuationWithoutACommandRunsNothing(t *testing.T) {
	for _, again := range []any{"", 7} {
		c := resumedAgent(t)
		c.prompt(acp.TextBlock("touch context"), continuation(t, again))
		assert.Equal(t, "end_turn", c.reply().Result.StopReason)
		assert.Contains(t, c.said.String(), "no command")
		assert.Empty(t, c.call.Status)
	}
}

func TestIntroducesItselfOnce(t *testing.T) {
	c := startAgent(t)
	c.request("session/new", object{"cwd": c.dir, "mcpServers": []any{}})
	c.session = c.reply().Result.SessionID

	c.run("echo one")
	assert.Equal(t, introduction+"one\n", c.said.String())
	c.run("echo two")
	assert.Equal(t, "two\n", c.said.String())
}

func TestReportsTheExitStatus(t *testing.T) {
	c := resumedAgent(t)
	for command, code := range map[string]float64{"exit 3": 3, "kill -9 $$": 137, "-x": 127} {
		c.run(command)
		assert.Equal(t, "failed", c.call.Status, command)
		assert.Equal(t, object{"exit_code": code}, c.call.RawOutput, command)
	}
}

func TestDeniedCommandDoesNotRun(t *testing.T) {
	c := resumedAgent(t)
	c.prompt(acp.TextBlock("touch made"))
	c.answer("reject_once")
	assert.Equal(t, "end_turn", c.reply().Result.StopReason)
	assert.Equal(t, "failed", c.call.Status)
	assert.NoFileExists(t, filepath.Join(c.dir, "made"))
}

func TestBadPrompts(t *testing.T) {
	c := resumedAgent(t)
	c.prompt(acp.TextBlock("touch context"), acp.TextBlock(" "))
	assert.Equal(t, "end_turn", c.reply().Result.StopReason)
	assert.Contains(t, c.said.String(), "no command")

	require.NoError(t, os.Remove(c.dir))
	c.run("true")
	assert.Equal(t, "failed", c.call.Status)
	assert.Contains(t, c.call.Content[0].Content.Text, "Could not run the command in "+c.dir)

	c.session = "unknown"
	c.prompt(acp.TextBlock("true"))
	assert.ErrorContains(t, c.reply().Error, "create or resume it first")
}

func TestLongOutputArrivesWholeAndItsTailIsBounded(t *testing.T) {
	c := resumedAgent(t)
	c.run("yes €€ | head -n 100000")
	assert.True(t, c.said.String() == strings.Repeat("€€\n", 100000), "the output differs")
	tail := c.call.Content[0].Content.Text
	assert.InDelta(t, tailSize-1, len(tail), 1)
	assert.True(t, strings.HasSuffix(c.said.String(), tail))
}

func TestBackgroundChildOutlivesTheTurn(t *testing.T) {
	c := resumedAgent(t)
	report := c.fifo("report")
	c.run(`mkfifo go; exec 3>report; (read _ <go; head -c 1000000 /dev/zero && echo alive >&3) & echo started`)
	assert.Equal(t, "started\n", c.said.String())

	c.run("echo >go")
	text, err := io.ReadAll(report)
	require.NoError(t, err)
	assert.Equal(t, "alive\n", string(text))
	assert.Empty(t, c.said.String())
}

func TestCancelWhileAsking(t *testing.T) {
	c := resumedAgent(t)
	c.prompt(acp.TextBlock("touch made"))
	c.until("session/request_permission")
	c.cancel()
	assert.Equal(t, "cancelled", c.reply().Result.StopReason)
	assert.Equal(t, "failed", c.call.Status)
	assert.NoFileExists(t, filepath.Join(c.dir, "made"))
}

func TestShellIsKilled(t *testing.T) {
	for name, interrupt := range map[string]func(*client){
		"cancel": func(c *client) {
			c.cancel()
			assert.Equal(c.t, "cancelled", c.reply().Result.StopReason)
			c.run("true")
		},
		"client leaves": func(c *client) { require.NoError(c.t, c.stdin.Close()) },
		"SIGTERM":       func(c *client) { require.NoError(c.t, c.agent.Process.Signal(syscall.SIGTERM)) },
	} {
		t.Run(name, func(t *testing.T) {
			c := resumedAgent(t)
			alive := c.fifo("alive")
			c.begin("exec 3>alive; echo started; exec sleep 100")
			c.awaitText("started")

			interrupt(c)
			_, err := io.ReadAll(alive)
			assert.NoError(t, err)
		})
	}
}

func TestCancelLeavesChildrenInTheAgentsProcessGroup(t *testing.T) {
	c := resumedAgent(t)
	alive := c.fifo("alive")
	c.begin("exec 3>alive; sleep 100 & echo started; wait")
	c.awaitText("started")
	c.cancel()
	assert.Equal(t, "cancelled", c.reply().Result.StopReason)

	require.NoError(t, syscall.Kill(-c.agent.Process.Pid, syscall.SIGTERM))
	_, err := io.ReadAll(alive)
	assert.NoError(t, err)
}

func TestOutputIsValidUTF8WhereverItIsCut(t *testing.T) {
	var pieces []string
	out := &output{emit: func(text string) { pieces = append(pieces, text) }}
	for _, b := range []byte("a€😀\xffb\xe2\x82") {
		_, err := out.Write([]byte{b})
		require.NoError(t, err)
	}
	out.flush()
	assert.Equal(t, []string{"a", "€", "😀", "\uFFFD", "b", "\uFFFD"}, pieces)
}
