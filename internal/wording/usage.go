package wording

import (
	"maps"
	"slices"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/belay-run/belay/contracts"
)

// Partial goes with every figure that may be too low.
const Partial = "partial: the model may have billed more"

// Tokens is the count of one kind.
type Tokens struct {
	Kind  string
	Count int64
}

// Kinds returns every kind of token, in the order to show them.
func Kinds(u contracts.Usage) []Tokens {
	return []Tokens{
		{"input", u.InputTokens},
		{"output", u.OutputTokens},
		{"cache read", u.CacheReadTokens},
		{"cache write", u.CacheWriteTokens},
		{"thought", u.ThoughtTokens},
	}
}

// Costs returns an amount for each currency.
func Costs(u contracts.Usage) (costs []string) {
	for _, currency := range slices.Sorted(maps.Keys(u.Cost)) {
		format := "%.2f %s"
		if u.Cost[currency] < 0.1 { // One turn often costs less than a cent.
			format = "%.4f %s"
		}
		costs = append(costs, strings.TrimSpace(message.NewPrinter(language.English).Sprintf(format, u.Cost[currency], currency)))
	}
	return costs
}

// Usage is all figures in one line. It is empty if there are none, and none are missing.
func Usage(u contracts.Usage) string {
	var kinds []string
	for _, tokens := range Kinds(u) {
		if tokens.Count > 0 {
			kinds = append(kinds, message.NewPrinter(language.English).Sprintf("%d %s", tokens.Count, tokens.Kind))
		}
	}
	parts := Costs(u)
	if kinds != nil {
		parts = slices.Insert(parts, 0, strings.Join(kinds, ", ")+" tokens")
	}
	line := strings.Join(parts, "; ")
	switch {
	case !u.Partial:
		return line
	case line == "":
		line = "none reported"
	}
	return line + " (" + Partial + ")"
}
