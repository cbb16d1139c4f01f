package contracts

import "maps"

// AgentUsage holds whichever figures the agent reported. Its tokens are those since
// the report before, and no token is of two kinds. To add these events up is
// dispatch's job: RunEnded and Thread have the sums.
type AgentUsage struct {
	event
	InputTokens      int64 `json:"input_tokens,omitempty"`
	OutputTokens     int64 `json:"output_tokens,omitempty"`
	CacheReadTokens  int64 `json:"cache_read_tokens,omitempty"`
	CacheWriteTokens int64 `json:"cache_write_tokens,omitempty"`
	// ThoughtTokens are for reasoning, where the agent counts that apart from the output.
	ThoughtTokens int64 `json:"thought_tokens,omitempty"`
	// Partial is set if the model may have billed more than the agent has reported.
	Partial     bool  `json:"partial,omitempty"`
	ContextUsed int64 `json:"context_used,omitempty"`
	ContextSize int64 `json:"context_size,omitempty"`
	// Cost is the total for the agent's session so far.
	Cost     float64 `json:"cost,omitempty"`
	Currency string  `json:"currency,omitempty"`
}

// Usage is a sum of what agents have reported. No token is of two kinds.
type Usage struct {
	Runs             int64 `json:"runs"`
	InputTokens      int64 `json:"input_tokens"`
	OutputTokens     int64 `json:"output_tokens"`
	CacheReadTokens  int64 `json:"cache_read_tokens,omitempty"`
	CacheWriteTokens int64 `json:"cache_write_tokens,omitempty"`
	ThoughtTokens    int64 `json:"thought_tokens,omitempty"`
	// Cost is by currency.
	Cost map[string]float64 `json:"cost,omitempty"`
	// Partial is set if the models may have billed more than this.
	Partial bool `json:"partial,omitempty"`
}

// Tokens returns those of all kinds together.
func (u Usage) Tokens() int64 {
	return u.InputTokens + u.OutputTokens + u.CacheReadTokens + u.CacheWriteTokens + u.ThoughtTokens
}

// IsZero reports whether there is nothing to tell. Both encodings then leave the field out.
func (u Usage) IsZero() bool { return u.Runs == 0 && u.Tokens() == 0 && len(u.Cost) == 0 && !u.Partial }

// Plus returns the sum of both, and changes neither.
func (u Usage) Plus(more Usage) Usage {
	u.Runs += more.Runs
	u.InputTokens += more.InputTokens
	u.OutputTokens += more.OutputTokens
	u.CacheReadTokens += more.CacheReadTokens
	u.CacheWriteTokens += more.CacheWriteTokens
	u.ThoughtTokens += more.ThoughtTokens
	u.Partial = u.Partial || more.Partial
	if len(more.Cost) > 0 {
		cost := maps.Clone(more.Cost)
		for currency, amount := range u.Cost {
			cost[currency] += amount
		}
		u.Cost = cost
	}
	return u
}

// Coverage is how much of what its model bills an agent reports.
type Coverage string

// The degrees of coverage.
const (
	CoverageAll  Coverage = "all"
	CoverageSome Coverage = "some"
	CoverageNone Coverage = "none"
	// CoverageUnknown is that of an agent without a preset.
	CoverageUnknown Coverage = "unknown"
	// CoverageNoModel is that of an agent which has nothing to report.
	CoverageNoModel Coverage = "no_model"
)
