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
			entry.Grant, entry.Prefix = settled.Grant.ID, settled.Grant.Prefix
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
			// The commit may have made the child too.
			request.Ask, request.Agent = raised.Ask, Member(after, e.Child).Setup.Agent
		}
	}
	return request
}

// WithoutText returns what an entry keeps when its thread is deleted.
func WithoutText(e contracts.AuditEntry) contracts.AuditEntry {
	action := contracts.Action{Title: contracts.Erased, Tool: e.Tool}
	e.Ask, e.Reason = contracts.Ask{ID: e.ID, Kind: e.Kind, ToolKind: e.ToolKind, Action: action}, ""
	e.Prefix = ""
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
			postings[e.Seq] = Posting{Opens: &Run{Child: e.Child, Seq: e.Seq, Since: e.Time, Agent: agent}}
			opened[e.Child] = true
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

// partSize keeps one part of the remains far below the size of a message.
const partSize = 200

// Remains is a part of what a deleted family leaves. It has no text.
type Remains struct {
	Decisions []Decision `json:"decisions,omitempty"`
	Runs      []Run      `json:"runs,omitempty"`
	// Last is set if no part follows.
	Last bool `json:"last,omitempty"`
}

// Decision is an entry of the audit, with its place there.
type Decision struct {
	contracts.AuditEntry
	// Revision is that of the commit which had it.
	Revision uint64 `json:"revision"`
}

// Book gathers the remains from a family's commits. The zero value is empty.
type Book struct {
	decisions []Decision
	runs      []Run
	// latest has the place in runs of each thread's latest.
	latest map[string]int
}

// Enter takes the next commit.
func (b *Book) Enter(before, after *thread.Family, change thread.Change, revision uint64) {
	for _, entry := range Decisions(before, after, change.Events) {
		b.decisions = append(b.decisions, Decision{WithoutText(entry), revision})
	}
	if b.latest == nil {
		b.latest = map[string]int{}
	}
	postings := Postings(before, after, change)
	for _, e := range change.Events {
		p := postings[e.Seq]
		if p.Opens != nil {
			b.latest[e.Child], b.runs = len(b.runs), append(b.runs, *p.Opens)
		}
		if i, has := b.latest[p.Payer]; has && p.Bill != nil {
			b.runs[i].Usage = b.runs[i].Usage.Plus(*p.Bill)
		}
	}
}

// Parts returns the remains, which the same commits always divide in the same way.
func (b *Book) Parts() (parts []Remains) {
	for decisions := range slices.Chunk(b.decisions, partSize) {
		parts = append(parts, Remains{Decisions: decisions})
	}
	for runs := range slices.Chunk(b.runs, partSize) {
		parts = append(parts, Remains{Runs: runs})
	}
	if len(parts) > 0 {
		parts[len(parts)-1].Last = true
	}
	return parts
}
