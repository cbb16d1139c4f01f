package ledger

import (
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/thread"
)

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
