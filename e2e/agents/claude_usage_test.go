//go:build linux && claude

package agents

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

func TestClaudesUsageIsWhatItsModelBilled(t *testing.T) {
	c := gauge(t, "claude", "")
	// A title is asked for beside a turn, and its cost is in the totals of the first that ends after it.
	exact := func(step string) {
		t.Helper()
		t.Log(step)
		c.ask("SAY: and now a few more words")
		for i := 0; i < 5 && c.Get().Usage.Cost["USD"] < c.claudesBill()-1e-9; i++ {
			c.ask("SAY: and more")
		}
		c.compareWithTheBill()
	}

	// As a real turn would, this one outlasts the call for its title.
	first, asked := c.propose("touch first")
	c.Await("thread.titled")
	c.Answer(asked.ID, contracts.Allow)
	c.RequireEnd(first, contracts.RunCompleted)
	c.countFirstTurn()
	exact("a command, and a title")

	run, request := c.provokeSubagent("SUBAGENT: RUN: touch delegated")
	c.Answer(request.ID, contracts.Allow)
	c.RequireEnd(run, contracts.RunCompleted)
	exact("a subagent")

	c.belay.Node.Restart()
	c.ask("/compact")
	assert.Equal(t, "resume", c.restored())
	exact("a side call in the first turn of a new process")

	assert.False(t, c.Get().Usage.Partial)

	c.ask("/clear")
	c.ask("SAY: a new task, with a new title")
	exact("a cleared session")

	run = c.Send("STREAM:").Run
	c.Await("agent.text", harness.InRun(run))
	c.AwaitStop(c.Stop())
	assert.True(t, c.RequireEnd(run, contracts.RunStopped).Usage.Partial)
	assert.Equal(t, byKind(c.scripted.Billed()), byKind(c.Get().Usage), "the reply that was broken off counts too")

	c.ask("SAY: after the Stop")
	assert.LessOrEqual(t, c.Get().Usage.Tokens(), c.scripted.Billed().Tokens())
}

// A message this short is given its title after the turn.
func TestClaudesUsageIsPartialWithoutItsTitle(t *testing.T) {
	c := gauge(t, "claude", "")
	assert.True(t, c.RequireEnd(c.ask("SAY: hi"), contracts.RunCompleted).Usage.Partial)
}

func TestClaudesCostIsNotCountedAgainAfterAKill(t *testing.T) {
	c := gauge(t, "claude", "")
	c.ask("SAY: a first task, with a title")
	c.ask("SAY: more")
	c.belay.Node.Restart() // Claude saves its totals,
	c.ask("SAY: more")
	c.ask("SAY: more")
	c.belay.Node.Kill() // and here it cannot.
	c.belay.Node.Start()
	c.Await("thread.recovered")
	c.Do(&contracts.Resume{})

	first := c.ask("SAY: more")
	assert.Equal(t, "resume", c.restored())
	assert.True(t, c.RequireEnd(first, contracts.RunCompleted).Usage.Partial)
	c.ask("SAY: more")
	c.compareWithTheBill()
}

func TestClaudesCachedTokensCountAgainstALimit(t *testing.T) {
	c := gauge(t, "claude", "limits: {tokens: 10000}")
	c.scripted.Charge(contracts.Usage{InputTokens: 940, CacheReadTokens: 2_150_000})

	// No one answers the request, so only a report in mid-turn can end this run.
	usage := c.RequireEnd(c.Send("RUN: touch x").Run, contracts.RunStopped).Usage
	assert.Contains(t, harness.Await[*contracts.StopRequested](c.Thread).Reason, "limits.tokens is 10000")
	calls := usage.InputTokens / 940 // The title's may be among them.
	assert.Positive(t, calls)
	assert.Equal(t, [5]int64{calls * 940, calls * 2_150_000}, byKind(*usage))
}
