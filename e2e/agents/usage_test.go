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

// countATurn must come first. It expects each kind of token to be reported as that kind.
func (g *gauged) countATurn() {
	run, request := g.propose("touch counted")
	g.Answer(request.ID, contracts.Allow)
	usage := g.RequireEnd(run, contracts.RunCompleted).Usage
	require.NotNil(g.t, usage)

	ready := harness.Await[*contracts.EnvironmentReady](g.Thread)
	assert.Equal(g.t, g.tokens, ready.Tokens)
	assert.Equal(g.t, g.cost, ready.Cost)
	assert.Equal(g.t, g.tokens != contracts.CoverageAll, usage.Partial)
	assert.Equal(g.t, g.cost != contracts.CoverageNone, usage.Cost["USD"] > 0)

	own, calls := int64(2), int64(len(g.scripted.Requests()))
	if g.tokens == contracts.CoverageNone {
		own = 0
	}
	for kind, billed := range byKind(g.scripted.Billed()) {
		if reported := byKind(*usage)[kind]; g.tokens == contracts.CoverageAll {
			assert.GreaterOrEqual(g.t, reported, own*billed/calls) // A title may be under way.
		} else {
			assert.Equal(g.t, own*billed/calls, reported, "kind %d", kind)
		}
	}
}

// dollars is what the tokens cost at the prices in opencode's settings.
func dollars(u contracts.Usage) float64 {
	return (float64(u.InputTokens) + 5*float64(u.OutputTokens+u.ThoughtTokens) + 0.1*float64(u.CacheReadTokens) + 1.25*float64(u.CacheWriteTokens)) / 1e6
}

// compareWithTheBill expects the thread's usage to be the model's own count, or else less and partial.
func (g *gauged) compareWithTheBill() {
	g.t.Helper()
	usage, billed := g.Get().Usage, g.scripted.Billed()
	if g.tokens == contracts.CoverageAll {
		assert.Equal(g.t, byKind(billed), byKind(usage))
		first := harness.All[*contracts.RunEnded](g.Thread)[0].Usage // Every call costs the same.
		assert.InEpsilon(g.t, first.Cost["USD"]*float64(billed.Tokens())/float64(first.Tokens()), usage.Cost["USD"], 1e-6)
		return
	}
	assert.True(g.t, usage.Partial)
	for kind, tokens := range byKind(usage) {
		assert.LessOrEqual(g.t, tokens, byKind(billed)[kind], "kind %d", kind)
	}
	assert.LessOrEqual(g.t, usage.Cost["USD"], dollars(billed))
	if g.cost == contracts.CoverageSome {
		assert.GreaterOrEqual(g.t, usage.Cost["USD"], dollars(usage))
	}
}

func TestALimitThatCodexCannotServe(t *testing.T) {
	t.Parallel()
	g := gauge(t, "codex", "limits: {tokens: 10}")
	run := g.ask("SAY: hello")

	notice := harness.Await[*contracts.AgentNotice](g.Thread, harness.InRun(run))
	assert.Contains(t, notice.Text, "limits.tokens cannot stop agent codex")
	assert.Equal(t, &contracts.Usage{Runs: 1, Partial: true}, g.RequireEnd(run, contracts.RunCompleted).Usage)
}
