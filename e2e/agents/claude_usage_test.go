//go:build linux && claude

package agents

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

func TestClaudeReports(t *testing.T) { reportTruthfully(t, "claude") }

func TestClaudesUsageIsWhatItsModelBilled(t *testing.T) {
	g := gauge(t, "claude", "")
	// A title is asked for beside a turn, and is in the totals of the first that ends after it.
	exact := func(step string) {
		t.Helper()
		t.Log(step)
		g.ask("SAY: and now a few more words")
		for i := 0; i < 5 && g.Get().Usage.Tokens() < g.scripted.Billed().Tokens(); i++ {
			g.ask("SAY: and more")
		}
		g.compareWithTheBill()
	}

	g.countATurn()
	exact("a command, and a title")

	run, request := g.provokeSubagent("SUBAGENT: RUN: touch delegated")
	g.Answer(request.ID, contracts.Allow)
	g.RequireEnd(run, contracts.RunCompleted)
	exact("a subagent")

	g.belay.Node.Restart()
	g.ask("/compact")
	assert.Equal(t, "resume", g.restored())
	exact("a side call in the first turn of a new process")

	g.ask("/clear")
	g.ask("SAY: a new task, with a new title")
	exact("a cleared session")
	assert.False(t, g.Get().Usage.Partial)

	run = g.Send("STREAM:").Run
	g.Await("agent.text", harness.InRun(run))
	g.AwaitStop(g.Stop())
	assert.True(t, g.RequireEnd(run, contracts.RunStopped).Usage.Partial)
	assert.Equal(t, byKind(g.scripted.Billed()), byKind(g.Get().Usage), "the reply that was broken off counts too")

	g.ask("SAY: after the Stop")
	assert.LessOrEqual(t, g.Get().Usage.Tokens(), g.scripted.Billed().Tokens())
}

func TestClaudesCostIsNotCountedAgainAfterAKill(t *testing.T) {
	g := gauge(t, "claude", "")
	g.ask("SAY: a first task, with a title")
	g.ask("SAY: more")
	g.belay.Node.Restart() // Claude saves its totals,
	g.ask("SAY: more")
	g.ask("SAY: more")
	g.belay.Node.Kill() // and here it cannot.
	g.belay.Node.Start()
	g.Await("thread.recovered")
	g.Do(&contracts.Resume{})

	first := g.ask("SAY: more")
	assert.Equal(t, "resume", g.restored())
	assert.True(t, g.RequireEnd(first, contracts.RunCompleted).Usage.Partial)
	g.ask("SAY: more")
	g.compareWithTheBill()
}

func TestClaudesCachedTokensCountAgainstALimit(t *testing.T) {
	g := gauge(t, "claude", "limits: {tokens: 10000}")
	g.scripted.Charge(contracts.Usage{InputTokens: 940, CacheReadTokens: 2_150_000})

	// No one answers the request, so only a report in mid-turn can end this run.
	usage := g.RequireEnd(g.Send("RUN: touch x").Run, contracts.RunStopped).Usage
	assert.Contains(t, harness.Await[*contracts.StopRequested](g.Thread).Reason, "limits.tokens is 10000")
	calls := usage.InputTokens / 940 // The title's may be among them.
	assert.Positive(t, calls)
	assert.Equal(t, [5]int64{calls * 940, calls * 2_150_000}, byKind(*usage))
}
