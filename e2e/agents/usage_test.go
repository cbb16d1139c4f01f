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

// countFirstTurn expects each kind of token to be reported as that kind. The thread has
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
	assert.True(c.t, usage.Partial || c.is.tokens == contracts.CoverageAll)
	assert.Equal(c.t, c.is.cost != contracts.CoverageNone, usage.Cost["USD"] > 0)

	own, calls := int64(2), int64(len(c.scripted.Requests()))
	if c.is.tokens == contracts.CoverageNone {
		own = 0
	}
	for kind, billed := range byKind(c.scripted.Billed()) {
		switch reported := byKind(*usage)[kind]; {
		case !usage.Partial:
			assert.Equal(c.t, billed, reported, "kind %d", kind)
		case c.is.tokens == contracts.CoverageAll: // Its title was still under way.
			assert.GreaterOrEqual(c.t, reported, own*billed/calls)
		default:
			assert.Equal(c.t, own*billed/calls, reported, "kind %d", kind)
		}
	}
}

// dollars is what the tokens cost at the prices in opencode's settings.
func dollars(u contracts.Usage) float64 {
	return (float64(u.InputTokens) + 5*float64(u.OutputTokens+u.ThoughtTokens) + 0.1*float64(u.CacheReadTokens) + 1.25*float64(u.CacheWriteTokens)) / 1e6
}

// compareWithTheBill expects the thread's usage to be the model's own count, or else less and partial.
func (c *conversation) compareWithTheBill() {
	c.t.Helper()
	usage, billed := c.Get().Usage, c.scripted.Billed()
	if c.is.tokens == contracts.CoverageAll {
		assert.Equal(c.t, byKind(billed), byKind(usage))
		first := harness.All[*contracts.RunEnded](c.Thread)[0].Usage // Every call costs the same.
		assert.InEpsilon(c.t, first.Cost["USD"]*float64(billed.Tokens())/float64(first.Tokens()), usage.Cost["USD"], 1e-6)
		return
	}
	assert.True(c.t, usage.Partial)
	for kind, tokens := range byKind(usage) {
		assert.LessOrEqual(c.t, tokens, byKind(billed)[kind], "kind %d", kind)
	}
	assert.LessOrEqual(c.t, usage.Cost["USD"], dollars(billed))
	if c.is.cost == contracts.CoverageSome {
		assert.GreaterOrEqual(c.t, usage.Cost["USD"], dollars(usage))
	}
}

func TestALimitThatCodexCannotServe(t *testing.T) {
	t.Parallel()
	c := gauge(t, "codex", "limits: {cost: 1}")
	run := c.ask("SAY: hello")

	notice := harness.Await[*contracts.AgentNotice](c.Thread, harness.InRun(run))
	assert.Contains(t, notice.Text, "limits.cost cannot stop agent codex")
	assert.Empty(t, c.RequireEnd(run, contracts.RunCompleted).Usage.Cost)
}
