package thread

import (
	"iter"
	"slices"

	"github.com/belay-run/belay/contracts"
)

// This file is the one place where agents' reports become usage. Limits, run.ended, a
// thread's view and projection's sums all have their figures from it.

const (
	// mostReported caps an agent's figures, so that no sum of them overflows.
	mostReported = 1e12
	// mostCurrencies bounds the state, whatever an agent makes up.
	mostCurrencies = 8
)

// Bills returns what each event of a change to f adds to the family's usage, but for
// the count of runs.
func (f *Family) Bills(c Change) iter.Seq2[contracts.Event, contracts.Usage] {
	return func(yield func(contracts.Event, contracts.Usage) bool) {
		if c.Deletes() || !slices.ContainsFunc(c.Events, billable) {
			return
		}
		next := f.Apply(Change{Mark: c.Mark})
		for _, e := range c.Events {
			if billable(e) && !yield(e, next.bill(next.thread(e.Child), e)) {
				return
			}
			next.apply(e)
		}
	}
}

func billable(e contracts.Event) bool {
	switch data := e.Data.(type) {
	case *contracts.AgentUsage:
		return true
	case *contracts.RunEnded:
		return data.Usage != nil && data.Usage.Partial
	}
	return false
}

// bill returns what a billable event of t adds.
func (f *Family) bill(t *Thread, e contracts.Event) contracts.Usage {
	report, ok := e.Data.(*contracts.AgentUsage)
	if !ok {
		return contracts.Usage{Partial: true}
	}
	sane := func(tokens int64) int64 { return min(max(tokens, 0), mostReported) }
	bill := contracts.Usage{
		InputTokens: sane(report.InputTokens), OutputTokens: sane(report.OutputTokens), ThoughtTokens: sane(report.ThoughtTokens),
		CacheReadTokens: sane(report.CacheReadTokens), CacheWriteTokens: sane(report.CacheWriteTokens), Partial: report.Partial,
	}
	// A node that does not state the coverage is too old to pass on cached tokens.
	if host := f.payer(t, e); bill.Tokens() > 0 && host != nil && host.Env != nil {
		bill.Partial = bill.Partial || host.Env.Tokens == "" || host.Env.Tokens == contracts.CoverageSome
	}

	// The cost is a total. One that has fallen was started again by a new process.
	cost := report.Cost
	if cost >= t.Cost {
		cost -= t.Cost
	}
	switch _, known := f.Usage.Cost[report.Currency]; {
	case cost > 0 && (known || len(f.Usage.Cost) < mostCurrencies):
		bill.Cost = map[string]float64{report.Currency: min(cost, mostReported)}
	case cost > 0:
		bill.Partial = true
	}
	return bill
}

// payer returns the thread whose process an event of t came from, or nil if that is gone.
func (f *Family) payer(t *Thread, e contracts.Event) *Thread {
	if e.Run == "" && t.native() && t.Live {
		return f.host(t.Epoch)
	}
	return t
}

// meter is the part of apply that adds usage up.
func (f *Family) meter(t *Thread, e contracts.Event) {
	if billable(e) {
		bill := f.bill(t, e)
		f.Usage = f.Usage.Plus(bill)
		f.Spent.Tokens += bill.Tokens()
		for _, cost := range bill.Cost {
			f.Spent.Cost += cost
		}
		if payer := f.payer(t, e); payer != nil && payer.prompted() {
			payer.Run.Usage = payer.Run.Usage.Plus(bill)
		}
		bill.Cost = nil
		t.Tokens = t.Tokens.Plus(bill)
	}
	switch data := e.Data.(type) {
	case *contracts.RunDispatched:
		f.Usage.Runs++
	case *contracts.AgentUsage:
		if data.Cost > 0 {
			t.Cost = data.Cost
		}
	case *contracts.EnvironmentReady:
		if data.Restored != "resume" && data.Restored != "load" {
			t.Cost, t.Tokens = 0, contracts.Usage{}
		}
	case *contracts.SessionChanged:
		if data.Cleared {
			t.Cost, t.Tokens = 0, contracts.Usage{}
		}
	default:
	}
}

// usageOfRun is for the end of t's run.
func (t *Thread) usageOfRun() *contracts.Usage {
	usage := t.Run.Usage
	if t.mayHaveGotPrompt() {
		switch t.Env.Tokens {
		case contracts.CoverageSome, contracts.CoverageNone:
			usage.Partial = true
		case contracts.CoverageUnknown:
			usage.Partial = usage.Partial || usage.Tokens() == 0 || t.quarantined()
		case contracts.CoverageAll:
			usage.Partial = usage.Partial || t.quarantined()
		case contracts.CoverageNoModel:
		}
	}
	if usage.Tokens() == 0 && usage.Cost == nil && !usage.Partial {
		return nil
	}
	usage.Runs = 1
	return &usage
}
