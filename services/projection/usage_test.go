package projection

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/wire"
)

// seat reports for one environment of a thread, whose agent has had every order.
type seat struct {
	*world
	ref           contracts.Ref
	epoch, number uint64
}

func (w *world) claim(ref contracts.Ref, run string, epoch uint64, tokens contracts.Coverage) *seat {
	w.Helper()
	w.submit(ref, thread.Report{Node: "n1", Report: wire.Report{Incarnation: "i1", Claim: &wire.Claim{Run: run, StopTimeout: time.Minute}}})
	s := &seat{world: w, ref: ref, epoch: epoch}
	s.report(wire.Item{Ready: &contracts.EnvironmentReady{Session: "s", Tokens: tokens}})
	return s
}

func (s *seat) report(items ...wire.Item) contracts.Thread {
	s.Helper()
	s.number++
	return s.submit(s.ref, thread.Report{Node: "n1", Report: wire.Report{Incarnation: "i1", Epoch: s.epoch, Number: s.number, Done: math.MaxInt64, Items: items}})
}

func TestAProjectsUsageIsThatOfItsThreads(t *testing.T) {
	w := newWorld(t)
	w.start()
	finished := wire.Item{Finished: &wire.Finished{StopReason: "end_turn"}}
	used := func(u contracts.AgentUsage) wire.Item { return wire.Item{Usage: &u} }

	first := w.claim(ref("a"), w.command(ref("a"), contracts.VerbSend, `{"text": "go", "agent": "claude"}`).Run, 1, contracts.CoverageAll)
	first.report(
		used(contracts.AgentUsage{InputTokens: 940, CacheReadTokens: 2_150_000, CacheWriteTokens: 7, Cost: 0.5, Currency: "USD"}),
		wire.Item{Sub: "k", Subagent: &wire.Subagent{Title: "look"}},
		wire.Item{Sub: "k", Usage: &contracts.AgentUsage{OutputTokens: 30, ThoughtTokens: -5}},
		wire.Item{Sub: "k", Subagent: &wire.Subagent{Ended: contracts.ChildCompleted}},
		used(contracts.AgentUsage{Cost: 2, Currency: "EUR"}), finished)
	first.report(used(contracts.AgentUsage{ThoughtTokens: 11})) // Between two runs.
	w.command(ref("a"), contracts.VerbSend, `{"text": "go on", "agent": "codex"}`)
	second := w.claim(ref("a"), first.report(wire.Item{Released: &wire.Released{}}).Run, 2, contracts.CoverageSome)
	a := second.report(used(contracts.AgentUsage{InputTokens: 1, Cost: 4, Currency: "USD"}), finished)
	b := w.claim(ref("b"), w.command(ref("b"), contracts.VerbSend, `{"text": "go", "agent": "claude"}`).Run, 1, contracts.CoverageAll).
		report(used(contracts.AgentUsage{InputTokens: 60, Cost: 0.25, Currency: "USD"}))

	sum := answer[contracts.ProjectUsage](w, contracts.VerbUsage, "")
	assert.Equal(t, a.Usage.Plus(b.Usage), sum.Usage)
	assert.Equal(t, map[string]contracts.Usage{
		"claude": {
			Runs: 2, InputTokens: 1000, OutputTokens: 30, CacheReadTokens: 2_150_000, CacheWriteTokens: 7, ThoughtTokens: 11,
			Cost: map[string]float64{"USD": 0.75, "EUR": 1.5},
		},
		"codex": {Runs: 1, InputTokens: 1, Cost: map[string]float64{"USD": 4}, Partial: true},
	}, sum.Agents)
	listed := w.threads(`{"agent": "codex"}`).Threads
	require.Len(t, listed, 1)
	assert.Equal(t, "a", listed[0].Thread)
}
