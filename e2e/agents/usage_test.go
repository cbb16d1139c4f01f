//go:build linux

package agents

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

// byKind leaves only the tokens.
func byKind(u contracts.Usage) [5]int64 {
	return [5]int64{u.InputTokens, u.CacheReadTokens, u.CacheWriteTokens, u.OutputTokens, u.ThoughtTokens}
}

// countFirstTurn expects each kind of token to be counted as that kind. The thread has
// had only one turn, with one command.
func (c *conversation) countFirstTurn() {
	usage := harness.Await[*contracts.RunEnded](c.Thread).Usage
	ready := harness.Await[*contracts.EnvironmentReady](c.Thread)
	assert.Equal(c.t, c.is.tokens, ready.Tokens)
	assert.Equal(c.t, c.is.cost, ready.Cost)
	if !c.is.hasModel() {
		assert.Nil(c.t, usage)
		return
	}
	require.NotNil(c.t, usage)
	assert.Equal(c.t, c.is.cost != contracts.CoverageNone, usage.Cost["USD"] > 0)
	if c.is.cost != contracts.CoverageAll { // Claude's cost may lack a title that is under way.
		assert.Equal(c.t, c.is.cost == contracts.CoverageSome, usage.Partial)
	}

	c.awaitTheBill()
	own, calls := int64(2), int64(len(c.scripted.Requests()))
	for kind, billed := range byKind(c.scripted.Billed()) {
		assert.GreaterOrEqual(c.t, byKind(*usage)[kind], own*billed/calls, "the run's end has its last call's kind %d", kind)
	}
}

// awaitTheBill expects the thread's tokens to be the model's own count, once any side call has ended.
func (c *conversation) awaitTheBill() {
	c.t.Helper()
	c.belay.Until("the thread's tokens are those that were billed", func() bool {
		return byKind(c.Get().Usage) == byKind(c.scripted.Billed())
	})
}

// dollars is what the tokens cost at the prices in opencode's settings.
func dollars(u contracts.Usage) float64 {
	return (float64(u.InputTokens) + 5*float64(u.OutputTokens+u.ThoughtTokens) + 0.1*float64(u.CacheReadTokens) + 1.25*float64(u.CacheWriteTokens)) / 1e6
}

// compareWithTheBill expects the thread's tokens to be the model's own count, and its cost to be that or else less and partial.
func (c *conversation) compareWithTheBill() {
	c.t.Helper()
	c.awaitTheBill()
	usage := c.Get().Usage
	switch c.is.cost {
	case contracts.CoverageAll:
		assert.InEpsilon(c.t, c.claudesBill(), usage.Cost["USD"], 1e-6)
	case contracts.CoverageSome:
		assert.True(c.t, usage.Partial)
		assert.Positive(c.t, usage.Cost["USD"])
		assert.LessOrEqual(c.t, usage.Cost["USD"], dollars(usage))
	default:
		assert.Empty(c.t, usage.Cost)
	}
}

// claudesBill is the cost of all calls so far, at Sonnet's prices.
func (c *conversation) claudesBill() float64 {
	u := c.scripted.Billed()
	return (2*float64(u.InputTokens) + 10*float64(u.OutputTokens) + 0.1*float64(u.CacheReadTokens) + 2.5*float64(u.CacheWriteTokens)) / 1e6
}

func TestOnlyALimitOnTokensStopsCodex(t *testing.T) {
	t.Parallel()
	c := gauge(t, "codex", "limits: {tokens: 10, cost: 1}")

	// No one answers the request, so only a count in mid-turn can end this run.
	usage := c.RequireEnd(c.Send("RUN: touch x").Run, contracts.RunStopped).Usage
	assert.Contains(t, harness.Await[*contracts.StopRequested](c.Thread).Reason, "limits.tokens is 10")
	assert.Equal(t, byKind(c.scripted.Billed()), byKind(*usage))
	assert.Contains(t, harness.Await[*contracts.AgentNotice](c.Thread).Text, "limits.cost cannot stop agent codex")
}
