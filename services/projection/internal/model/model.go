// Package model is what the HTTP API and the console may ask of a replica.
package model

import (
	"context"
	"iter"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// Reader reads one replica's database. What a caller can mend, such as a bad
// cursor, a missing or deleted thread or a replica that lags, is a *contracts.Refusal.
//
// The methods answer from the rows as they are. To see every commit that was
// stored before now, call CatchUp first.
type Reader interface {
	// CatchUp refuses as busy, and says how far behind the replica is, if that takes too long.
	CatchUp(context.Context) error
	// Progress asks nothing of the server.
	Progress() Progress
	// Changed is closed when the rows of a project next change, or with "", those of any.
	Changed(project string) <-chan struct{}

	Projects(context.Context) ([]string, error)
	Threads(ctx context.Context, project string, q contracts.ThreadsQuery) (contracts.ThreadPage, error)
	Requests(ctx context.Context, project string, q contracts.ListQuery) (contracts.RequestPage, error)
	// Open counts what Requests lists.
	Open(ctx context.Context, project string) (int, error)
	Audit(ctx context.Context, project string, q contracts.AuditQuery) (contracts.AuditPage, error)
	Schedules(ctx context.Context, project string, q contracts.ListQuery) (contracts.SchedulePage, error)
	Search(ctx context.Context, project string, q contracts.SearchQuery) (contracts.SearchPage, error)
	Usage(ctx context.Context, project string, q contracts.UsageQuery) (contracts.ProjectUsage, error)

	// Thread lacks WaitsFor and its folders' Away, which only dispatch can tell.
	Thread(ctx context.Context, ref contracts.Ref, child string) (contracts.Thread, error)
	Events(ctx context.Context, ref contracts.Ref, q contracts.EventsQuery) (contracts.EventPage, error)
	// Follow yields the events after a seq, in small batches, with no gap and no repeat,
	// until ctx ends or it has yielded an error. A slow caller holds up no one.
	Follow(ctx context.Context, ref contracts.Ref, after uint64) iter.Seq2[[]contracts.Event, error]
	// Before returns the last events of one child, or of the root, that come before a seq,
	// in order. It also reports whether the page is full, so that there may be earlier ones.
	Before(ctx context.Context, ref contracts.Ref, child string, seq uint64, limit int) ([]contracts.Event, bool, error)
	// Work returns the latest plan of one child, its last runs, and what rewinds have left of its conversation.
	Work(ctx context.Context, ref contracts.Ref, child string, runs int) (Work, error)
}

// Progress says how far a replica has come.
type Progress struct {
	// Applied and Stored are sequences of the events stream.
	Applied uint64 `json:"applied"`
	Stored  uint64 `json:"stored"`
	// Lagging is set if it has not been level with the stream for some seconds.
	Lagging bool `json:"lagging"`
}

// Work is what a thread has done.
type Work struct {
	Plan []contracts.PlanEntry
	// Runs are in order.
	Runs []Run
	// Conversation has the parts of the journal that no rewind has taken away. The last has no end.
	Conversation []wire.Span
}

// Run says where a run's time went. The parts do not overlap, and are as of the
// run's last event.
type Run struct {
	ID string
	// Outcome is empty while it lasts.
	Outcome contracts.RunOutcome
	Since   time.Time
	// Starting lasts until the prompt, Waiting while a request is open, Tools while
	// otherwise a call is, and Closing from the start of a teardown. The rest is Thinking.
	Starting, Thinking, Tools, Waiting, Closing time.Duration
}
