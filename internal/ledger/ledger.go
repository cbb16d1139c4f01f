// Package ledger reads from a family's commits who decided what, and what was spent.
// Projection lists both, and they are all that remains of a deleted thread.
package ledger

import (
	"cmp"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/thread"
)

// Decisions returns an entry for each request that a commit's events settle.
func Decisions(before, after *thread.Family, events []contracts.Event) (entries []contracts.AuditEntry) {
	for i, e := range events {
		settled, ok := e.Data.(*contracts.RequestSettled)
		if !ok {
			continue
		}
		asked := openRequest(before, after, events[:i], settled.Request)
		entry := contracts.AuditEntry{
			Time: e.Time, Thread: before.Ref.Thread, Child: e.Child, Seq: e.Seq, Agent: asked.Agent, Ask: asked.Ask,
			Outcome: settled.Outcome, By: settled.By, Rule: settled.Rule, Reason: settled.Reason,
		}
		if settled.Grant != nil {
			entry.Grant = settled.Grant.ID
		}
		entries = append(entries, entry)
	}
	return entries
}

// openRequest finds a request that was open before a commit, or that its events raised.
func openRequest(before, after *thread.Family, events []contracts.Event, id string) (request contracts.Request) {
	for _, r := range before.Requests {
		if r.ID == id {
			return r.Request
		}
	}
	for _, e := range events {
		if raised, ok := e.Data.(*contracts.RequestRaised); ok && raised.ID == id {
			request.Ask, request.Agent = raised.Ask, Member(after, e.Child).Setup.Agent // The commit may have made the child too.
		}
	}
	return request
}

// WithoutText returns what an entry keeps when its thread is deleted.
func WithoutText(e contracts.AuditEntry) contracts.AuditEntry {
	e.Ask = contracts.Ask{ID: e.ID, Kind: e.Kind, ToolKind: e.ToolKind, Action: contracts.Action{Title: contracts.Erased, Tool: e.Tool}}
	e.Reason = ""
	return e
}

// Run is what one run has spent, with what came between it and its thread's next.
type Run struct {
	Child string `json:"child,omitempty"`
	// Seq and Since are those of the event that dispatched it.
	Seq   uint64    `json:"seq"`
	Since time.Time `json:"since"`
	Agent string    `json:"agent"`
	// Usage leaves out the count of runs.
	Usage contracts.Usage `json:"usage,omitempty,omitzero"`
}

// Posting is what one event does to the runs' accounts: it opens one, or adds a bill to
// the latest of the thread Payer.
type Posting struct {
	Opens *Run
	Payer string
	Bill  *contracts.Usage
}

// Postings returns those of a commit, by seq.
func Postings(before, after *thread.Family, change thread.Change) map[uint64]Posting {
	postings := map[uint64]Posting{}
	for e, bill := range before.Bills(change) {
		postings[e.Seq] = Posting{Bill: &bill}
	}
	// agents and opened are what the commit has done to its threads so far.
	agents, opened := map[string]string{}, map[string]bool{}
	hasRun := func(child string) bool {
		was := Member(before, child)
		return opened[child] || was.Run != nil || was.LastRun != ""
	}
	for _, e := range change.Events {
		switch data := e.Data.(type) {
		case *contracts.ThreadCreated:
			agents[e.Child] = data.Agent
		case *contracts.ChildCreated:
			agents[e.Child] = data.Agent
		case *contracts.ThreadConfigured:
			agents[e.Child] = data.Agent
		case *contracts.RunDispatched:
			agent := cmp.Or(agents[e.Child], Member(before, e.Child).Setup.Agent)
			postings[e.Seq], opened[e.Child] = Posting{Opens: &Run{Child: e.Child, Seq: e.Seq, Since: e.Time, Agent: agent}}, true
		default:
		}
		// A subagent without a run of its own works in that of a thread above it.
		if p := postings[e.Seq]; p.Bill != nil {
			for p.Payer = e.Child; p.Payer != "" && !hasRun(p.Payer); {
				p.Payer = Member(after, p.Payer).Parent
			}
			postings[e.Seq] = p
		}
	}
	return postings
}

// Member returns a thread of the family, or an empty one.
func Member(f *thread.Family, child string) *thread.Thread {
	if i := slices.IndexFunc(f.Threads, func(t *thread.Thread) bool { return t.Child == child }); i >= 0 {
		return f.Threads[i]
	}
	return &thread.Thread{}
}
