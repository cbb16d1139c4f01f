package driver

import (
	"cmp"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// A bill has the tokens since the bill before, and the session's whole cost if that is known.
type bill struct {
	contracts.Usage
	dollars float64
}

func (a *Agent) bill(b bill) {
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
	a.sink.Put(wire.Item{Usage: usage})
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
		InputTokens: max(u.InputTokens-other.InputTokens, 0), OutputTokens: max(u.OutputTokens-other.OutputTokens, 0),
		CacheReadTokens: max(u.CacheReadTokens-other.CacheReadTokens, 0), CacheWriteTokens: max(u.CacheWriteTokens-other.CacheWriteTokens, 0),
		ThoughtTokens: max(u.ThoughtTokens-other.ThoughtTokens, 0),
	}
}
