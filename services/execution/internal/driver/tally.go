package driver

import (
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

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

// call takes the tokens of a call so far. Each block of a reply repeats them.
func (t *tally) call(id string, tokens contracts.Usage) bill {
	id = contracts.Abridge(id, contracts.MaxLabel)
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
	return float64(u.InputTokens) + 5*float64(u.OutputTokens) + 0.1*float64(u.CacheReadTokens) + 1.25*float64(u.CacheWriteTokens)
}
