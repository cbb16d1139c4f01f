package driver

import (
	"cmp"
	"slices"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
)

// meter reports tokens and cost, each once, however the agent tells of them.
type meter struct {
	out       *output
	reporting agents.Reporting
	tally     tally
	// told are the tokens that the agent has told of, and missed those of them that the proxy has not seen.
	told, missed int64
}

// A bill has the tokens since the bill before, and the session's whole cost if that is known.
type bill struct {
	contracts.Usage
	dollars float64
}

func (m *meter) report(b bill) {
	b = m.uncounted(b)
	if b.Tokens() == 0 && b.dollars == 0 && !b.Partial {
		return
	}
	usage := &contracts.AgentUsage{
		InputTokens: b.InputTokens, OutputTokens: b.OutputTokens, ThoughtTokens: b.ThoughtTokens,
		CacheReadTokens: b.CacheReadTokens, CacheWriteTokens: b.CacheWriteTokens, Partial: b.Partial,
	}
	if b.dollars > 0 {
		usage.Cost, usage.Currency = b.dollars, "USD"
	}
	m.out.put(wire.Item{Usage: usage})
}

// uncounted leaves a bill only the tokens that the proxy cannot have reported. That sees each
// call before the agent does, so an agent that tells of more has found another way to a model.
func (m *meter) uncounted(b bill) bill {
	if m.reporting.Seen == nil || b.Tokens() == 0 {
		return b
	}
	m.told += b.Tokens()
	room := max(m.told-m.missed-m.reporting.Seen().Tokens(), 0)
	b.Partial = b.Partial || room > 0 && m.reporting.Counted == contracts.CoverageAll
	for _, kind := range []*int64{
		&b.InputTokens, &b.OutputTokens, &b.ThoughtTokens, &b.CacheWriteTokens, &b.CacheReadTokens,
	} {
		*kind = min(*kind, room)
		room -= *kind
	}
	m.missed += b.Tokens()
	return b
}

// count reports tokens as ACP has them, and returns how many the model wrote.
func (m *meter) count(u acp.Usage) (written int64) {
	tokens := disjoint(u, m.reporting.TotalOmitsThoughts)
	m.report(bill{Usage: tokens})
	return tokens.OutputTokens + tokens.ThoughtTokens
}

// markPartial says that more may have been used than was reported. Dispatch knows that
// already of an agent whose figures are always partial, or that has none. Where the proxy counts
// all, it knows which calls were cut off, and only a cost can be lacking.
func (m *meter) markPartial() {
	if m.reporting.Counted == contracts.CoverageAll && m.reporting.Cost != contracts.CoverageAll {
		return
	}
	if m.reporting.Tokens == contracts.CoverageAll || m.reporting.Tokens == contracts.CoverageUnknown {
		m.report(bill{Usage: contracts.Usage{Partial: true}})
	}
}

// usageOf leaves out a cost that the tally has reported already, and may have corrected.
func (m *meter) usageOf(u acp.SessionUsageUpdate) *contracts.AgentUsage {
	usage := &contracts.AgentUsage{ContextUsed: u.Used, ContextSize: u.Size}
	if u.Cost != nil && !m.tally.settled {
		usage.Cost, usage.Currency = u.Cost.Amount, contracts.Abridge(u.Cost.Currency, wordLength)
		// Dispatch takes a sum to be whole if its tokens are.
		usage.Partial = usage.Cost > 0 && m.reporting.Counted != "" && m.reporting.Cost == contracts.CoverageSome
	}
	return usage
}

// disjoint makes sure that no token is of two kinds. ACP does not say whether the input
// includes the cache, or the output the thoughts, and agents differ. Their total tells.
func disjoint(u acp.Usage, totalOmitsThoughts bool) contracts.Usage {
	none := new(int64)
	t := contracts.Usage{
		InputTokens: u.InputTokens, OutputTokens: u.OutputTokens, ThoughtTokens: *cmp.Or(u.ThoughtTokens, none),
		CacheReadTokens: *cmp.Or(u.CachedReadTokens, none), CacheWriteTokens: *cmp.Or(u.CachedWriteTokens, none),
	}
	twice := t.Tokens() - u.TotalTokens
	if totalOmitsThoughts {
		twice -= t.ThoughtTokens
	}
	cached := t.CacheReadTokens + t.CacheWriteTokens
	if (twice == cached || twice == cached+t.ThoughtTokens) && cached <= t.InputTokens {
		t.InputTokens, twice = t.InputTokens-cached, twice-cached
	}
	if twice == t.ThoughtTokens && t.ThoughtTokens <= t.OutputTokens {
		t.OutputTokens -= t.ThoughtTokens
	}
	return t
}

// beyond returns by how much u exceeds other, in each kind.
func beyond(u, other contracts.Usage) contracts.Usage {
	return contracts.Usage{
		InputTokens:      max(u.InputTokens-other.InputTokens, 0),
		OutputTokens:     max(u.OutputTokens-other.OutputTokens, 0),
		CacheReadTokens:  max(u.CacheReadTokens-other.CacheReadTokens, 0),
		CacheWriteTokens: max(u.CacheWriteTokens-other.CacheWriteTokens, 0),
		ThoughtTokens:    max(u.ThoughtTokens-other.ThoughtTokens, 0),
	}
}

// mostCalls is how many calls of the model are remembered, as their messages may interleave.
const mostCalls = 256

// tally bills Claude's tokens, which it tells twice over. Each call of the main agent
// and of subagents is billed as it is made, so that a limit can stop the turn. The
// session's totals come at the end of a turn, and add what that misses: side calls,
// such as for titles and summaries, and the end of each call's output.
type tally struct {
	calls []modelCall
	// counted is how much of the totals has been billed. Open is what has been billed since the last.
	counted, open contracts.Usage
	// settled is set by the first totals.
	settled bool
	// earlier is what was billed before this process, until its first totals.
	earlier *wire.Reported
	// awaitsTitle is set until Claude has named a new session. It pays for the name with a
	// call that only later totals have, and there may be none.
	awaitsTitle bool
	// lost is the cost that Claude has forgotten.
	lost float64
}

type modelCall struct {
	id     string
	tokens contracts.Usage
}

// start takes what was billed before this process, if the session is a restored one.
func (t *tally) start(restored bool, earlier wire.Reported) {
	t.awaitsTitle = !restored
	if restored {
		t.earlier = &earlier
	}
}

// call takes the tokens of a call so far. Each block of a reply repeats them.
func (t *tally) call(id string, tokens contracts.Usage) bill {
	id = label(id)
	i := slices.IndexFunc(t.calls, func(c modelCall) bool { return c.id == id })
	if i < 0 {
		t.calls = append(t.calls[max(len(t.calls)+1-mostCalls, 0):], modelCall{id: id})
		i = len(t.calls) - 1
	}
	more := beyond(tokens, t.calls[i].tokens)
	t.calls[i].tokens, t.open = t.calls[i].tokens.Plus(more), t.open.Plus(more)
	return bill{Usage: more}
}

// settle takes a result, with its totals. While subagents are busy, those may lack calls
// that have been billed.
func (t *tally) settle(result claudeReport, busy bool) bill {
	totals := result.totals()
	if t.earlier != nil && !t.resume(result) {
		b := bill{Usage: beyond(result.Usage.tokens(), t.open), dollars: result.Cost + t.lost}
		t.counted, t.open, t.settled, b.Partial = totals, contracts.Usage{}, true, true
		return b
	}
	billed := t.counted.Plus(t.open)
	b := bill{Usage: beyond(totals, billed), dollars: result.Cost + t.lost}
	// Claude does not count a reply that it has interrupted.
	b.Partial = result.Ending == "aborted_streaming" || t.awaitsTitle && totals.Tokens() > 0
	t.counted, t.open, t.settled = totals, contracts.Usage{}, true
	if busy {
		t.open = beyond(billed, totals)
	}
	return b
}

// resume reports whether the first totals of a restored session go on from what was
// billed. They do not after an interrupted reply, or after a kill, as Claude saves them
// only when it exits. Then only the calls that it has told of can be billed. If the cost
// has fallen, theirs is taken to be their share of it.
func (t *tally) resume(result claudeReport) bool {
	earlier, totals := *t.earlier, result.totals()
	t.earlier = nil
	if !earlier.Tokens.Partial && beyond(earlier.Tokens.Plus(t.open), totals).Tokens() == 0 {
		t.counted = earlier.Tokens
		return true
	}
	if result.Cost <= earlier.Cost { // Dispatch would take that for a new session, and bill it all again.
		own := weight(t.open.Plus(beyond(result.Usage.tokens(), t.open)))
		t.lost = earlier.Cost - result.Cost*(1-own/max(weight(totals), own, 1))
	}
	return false
}

// weight prices tokens in plain ones, roughly as Anthropic does.
func weight(u contracts.Usage) float64 {
	return float64(u.InputTokens) + 5*float64(u.OutputTokens) +
		0.1*float64(u.CacheReadTokens) + 1.25*float64(u.CacheWriteTokens)
}
