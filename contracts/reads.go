package contracts

import "time"

// SearchQuery is the body of VerbSearch. Text is words, never syntax.
type SearchQuery struct {
	ListQuery
	Text string `json:"text"`
}

// Hit is a place in a conversation that has all the words.
type Hit struct {
	Thread Summary `json:"thread"`
	Child  string  `json:"child,omitempty"`
	// Seq is the event at which the passage begins.
	Seq     uint64 `json:"seq"`
	Excerpt string `json:"excerpt"`
}

// SearchPage answers VerbSearch, latest first.
type SearchPage struct {
	Hits []Hit  `json:"hits"`
	Next string `json:"next,omitempty"`
}

// UsageQuery is the body of VerbUsage. It covers the runs that were dispatched in that time.
type UsageQuery struct {
	Since time.Time `json:"since,omitempty,omitzero"`
	Until time.Time `json:"until,omitempty,omitzero"`
}

// ProjectUsage answers VerbUsage.
type ProjectUsage struct {
	Usage
	Agents map[string]Usage `json:"agents"`
}
