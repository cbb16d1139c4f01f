package thread

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// StateVersion changes whenever a stored Family could differ from one rebuilt
// from its journal. Stored copies of another version are thrown away.
const StateVersion = 12

// Family is the state of one journal. Its fields are exported to be stored, not
// to be changed.
type Family struct {
	Ref       contracts.Ref
	Seq       uint64
	CreatedAt time.Time
	UpdatedAt time.Time
	// ActiveAt is UpdatedAt but for refusals, saves, idle Stops, and all that an archived family does.
	ActiveAt time.Time

	Archived bool
	// Deleted leaves nothing but the Tombstone.
	Deleted   bool
	Tombstone contracts.ThreadDeleted

	// Threads starts with the root. It is empty until the first message.
	Threads []*Thread
	// Requests are the open ones, in the order raised.
	Requests []Request
	// Settled are the latest outcomes, to tell a late answer what it missed.
	Settled []contracts.RequestSettled
	// Stops are the unsettled ones.
	Stops     []Stop
	Schedules []Schedule

	// Rewinds are those that have happened, in order, and Rewinding one that is pending.
	Rewinds   []Rewound
	Rewinding *Rewinding
	// RewoundTo is where the latest rewind led, until the root's next run has ended.
	RewoundTo *Point

	// Redacting is a redaction that is pending.
	Redacting *contracts.Redaction
	// Redacted are those that have ended.
	Redacted []contracts.Redaction
	Traces   Traces

	Limits contracts.Limits
	Spent  Spent
	Usage  contracts.Usage

	// Era counts the losses of commits, and the restores. Strays and Untold are those
	// of the latest loss, until its notice.
	Era    uint64
	Strays []wire.Stray
	Untold bool

	// The last numbers given out.
	Runs, Epochs, Asks, RewindsAsked, Redactions uint64
}

// New returns the state of a family with an empty journal.
func New(ref contracts.Ref) *Family { return &Family{Ref: ref} }

// Exists reports whether the root thread has been created, and not deleted.
func (f *Family) Exists() bool { return len(f.Threads) > 0 }

// thread returns nil for a child that the family does not have.
func (f *Family) thread(child string) *Thread {
	n := 0
	if child != "" {
		n, _ = strconv.Atoi(strings.TrimPrefix(child, childPrefix))
	}
	if n < 0 || n >= len(f.Threads) || f.Threads[n].Child != child {
		return nil
	}
	return f.Threads[n]
}

func find[T any](items []T, match func(*T) bool) *T {
	for i := range items {
		if match(&items[i]) {
			return &items[i]
		}
	}
	return nil
}

// clone copies everything that apply changes in place.
func (f *Family) clone() *Family {
	next := *f
	next.Requests = slices.Clone(f.Requests)
	next.Settled = slices.Clone(f.Settled)
	next.Schedules = slices.Clone(f.Schedules)
	next.Stops = slices.Clone(f.Stops)
	for i := range next.Stops {
		next.Stops[i].Epochs = slices.Clone(next.Stops[i].Epochs)
	}
	next.Threads = slices.Clone(f.Threads)
	for i, old := range f.Threads {
		t := *old
		t.Queue, t.Carried, t.Calls = slices.Clone(t.Queue), slices.Clone(t.Carried), slices.Clone(t.Calls)
		t.Files.Left = slices.Clone(t.Files.Left)
		if t.Run != nil {
			t.Run = new(*t.Run)
			t.Run.Calls, t.Run.Awaits = slices.Clone(t.Run.Calls), slices.Clone(t.Run.Awaits)
		}
		if t.Env != nil {
			t.Env = new(*t.Env)
			t.Env.Pending = slices.Clone(t.Env.Pending)
		}
		next.Threads[i] = &t
	}
	return &next
}
