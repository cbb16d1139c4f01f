//go:build linux && claude

package agents

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

func TestClaude(t *testing.T) { holdConversation(t, "claude", "resume") }

func TestClaudeWithoutLogin(t *testing.T) { refuseWithoutLogin(t, "claude", "Set ANTHROPIC_API_KEY") }

func TestClaudeTakesASteerInMidTurn(t *testing.T) {
	c := converse(t, realagents.Setup(t, "claude"))
	run := c.Send("STREAM:").Run
	c.Await("agent.text")

	steer := c.SendAs(contracts.ModeSteer, "SAY: changed course")
	delivered := c.Await("message.delivered", harness.Where(func(m *contracts.MessageDelivered) bool { return m.ID == steer.Message }))
	assert.Equal(t, run, delivered.Run)
	assert.True(t, delivered.Data.(*contracts.MessageDelivered).Steer)

	c.RequireEnd(run, contracts.RunCompleted)
	assert.Regexp(t, `(?s)tick 1 .*changed course`, c.Reply(run))
	assert.Len(t, harness.All[*contracts.RunStarted](c.Thread), 1)
	assert.Empty(t, harness.All[*contracts.EnvironmentClosing](c.Thread))
}
