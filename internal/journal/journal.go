// Package journal keeps each family's commits on one JetStream subject.
//
// Every commit is published with the sequence that its writer believes to be the
// subject's last. That alone keeps two writers apart: the loser catches up and
// decides again. The cache may therefore be stale without harm, as long as
// nothing is answered from it before a commit or a read from the stream's leader
// has confirmed it.
//
// [Journal.Submit] is the way in. A commit (record.go) holds its command's receipt,
// which is how a repeat is known (receipts.go). Snapshots bound the cost of a load
// (snapshot.go). Commits are read back in reader.go, and events in events.go and scan.go.
// A redaction replaces commits (redact.go), and a delete removes them (erase.go).
package journal

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/thread"
)

// Journal reads and writes the journals of all families.
type Journal struct {
	// Sleeps returns those of the deployment up to a time. It may be set before the first use.
	Sleeps func(time.Time) []thread.Sleep
	// Priority may be set before the first use too.
	Priority *StopPriority

	Reader
	log       *slog.Logger
	cache     *cache
	snapshots bus.Bucket[snapshot]
	receipts  bus.Bucket[answer]
	// background counts the snapshots that are being written.
	background sync.WaitGroup
}

// State is a family at one point in its journal.
type State struct {
	Family *thread.Family
	// Revision is the stream sequence of the last commit, or 0.
	Revision uint64
}

// entry is what is known of one journal.
type entry struct {
	sync.Mutex
	known
	snapshotting bool
	// redacted are the redactions that are known to have ended.
	redacted []contracts.Redaction
	// reconnects is the connection's count since before the load.
	reconnects uint64
}

// known is the part of an entry that comes from the store.
type known struct {
	State
	loaded bool
	// recent has the receipts that are not yet known to be in the index.
	recent map[string]answer
	// indexed is set if older ones are.
	indexed bool
	// fresh has the digests of the ids that went there last.
	fresh         []string
	sinceSnapshot int
	// tainted is set if the state may have texts that a redaction has removed since.
	tainted bool
	// measured is its size in bytes, or 0 if that is unknown, and grown that of the commits since.
	measured, grown int
}

// forget has the journal read again from its snapshot or its start.
func (e *entry) forget(ref contracts.Ref) {
	e.known = known{State: State{Family: thread.New(ref)}, recent: map[string]answer{}}
}

// New returns a Journal with an empty cache.
func New(b *bus.Bus, log *slog.Logger) *Journal {
	return &Journal{
		Reader: NewReader(b), log: log, cache: newCache(CachedFamilies, CachedBytes),
		Sleeps:    func(time.Time) []thread.Sleep { return nil },
		snapshots: bus.NewBucket[snapshot](b, bus.BucketSnapshots),
		receipts:  bus.NewBucket[answer](b, bus.BucketReceipts),
	}
}

// Wait returns when the journal's background work has ended. That work lasts no
// longer than the contexts that were given to Submit.
func (j *Journal) Wait() { j.background.Wait() }

// Load returns the current state of a family, which need not exist.
func (j *Journal) Load(ctx context.Context, ref contracts.Ref) (State, error) {
	e := j.lock(ref)
	defer j.unlock(e)
	err := j.catchUp(ctx, e)
	return e.State, err
}

// Result is what became of an input.
type Result struct {
	// Before is the family that the input met, and State the one that it left.
	Before *thread.Family
	State
	// Since is the revision of Before.
	Since uint64
	// Receipt is set for a command.
	Receipt *contracts.Receipt
	// Unrecorded is set if no commit has the receipt.
	Unrecorded bool
	// Committed is empty unless this very call is known to have stored a commit.
	Committed thread.Change
	// Decided is set if that commit has the receipt.
	Decided bool
}

// Submit decides an input and commits what it causes. After an error the commit
// may or may not have been stored, and it is safe to submit the input again.
func (j *Journal) Submit(ctx context.Context, ref contracts.Ref, in thread.Input) (Result, error) {
	e := j.lock(ref)
	defer j.unlock(e)
	for confirmed, conflict := !e.loaded, false; ; confirmed = true {
		if confirmed {
			if err := j.confirm(ctx, e, conflict); err != nil {
				return Result{}, err
			}
		}
		before := e.State
		record, next, err := j.decide(ctx, e, in)
		switch {
		case errors.Is(err, ErrBehind) && !confirmed:
			continue // It may be the cache that is behind: the journal may have been erased since.
		case err != nil:
			return Result{}, err
		case next != nil:
			if err = j.commit(ctx, e, record, next); err == nil {
				j.snapshotIfDue(ctx, e)
			}
		case !confirmed:
			continue
		}
		if conflict = bus.IsConflict(err); !conflict {
			// Only a receipt that was decided just now has its id in the record.
			result := Result{Before: before.Family, Since: before.Revision, State: e.State, Receipt: record.Receipt, Unrecorded: next == nil && record.ID != ""}
			if next != nil && err == nil {
				result.Committed, result.Decided = record.Change(), record.ID != ""
			}
			return result, err
		}
	}
}

// confirm catches up. If that does not explain a conflict, the store may have lost the
// entry's last commit, and no commit on top of that would ever succeed.
func (j *Journal) confirm(ctx context.Context, e *entry, conflict bool) error {
	ref, had := e.Family.Ref, e.Revision
	if err := j.catchUp(ctx, e); err != nil || !conflict || e.Revision != had {
		return err
	}
	last, err := j.bus.Last(ctx, contracts.StreamEvents, contracts.EventsSubject(ref))
	if err != nil {
		return err
	}
	if last != nil && last.Sequence >= had || had == 0 {
		return ErrBehind // The commit that won cannot be read yet.
	}
	e.forget(ref)
	e.redacted = nil
	return j.catchUp(ctx, e)
}

// ErrExists means that an early command has found a thread, and was not decided.
var ErrExists = errors.New("the thread exists")

// decide returns no family if there is nothing to commit.
func (j *Journal) decide(ctx context.Context, e *entry, in thread.Input) (r Record, next *thread.Family, err error) {
	defer contain(&err)
	c, isCommand := in.(thread.Command)
	if isCommand {
		if r.Fingerprint, err = fingerprint(c); err != nil {
			return r, nil, fmt.Errorf("%w: %w", ErrBroken, err)
		}
		if r.Receipt, err = j.repeat(ctx, e, c, r.Fingerprint); r.Receipt != nil || err != nil {
			return r, nil, err
		}
		if c.Early && e.Family.Exists() {
			return r, nil, ErrExists
		}
		r.ID = c.ID
	}
	now := time.Now()
	d := e.Family.DecideAfter(j.Sleeps(now), in, now)
	r.leave(d.Next, now)
	r.Receipt, r.Mark, r.Events = d.Receipt, d.Mark, append(r.Events, d.Events...)
	if d.Deletes() {
		if r, err = r.withoutText(); err != nil {
			return r, nil, err
		}
	}
	if c.Cramped && d.Receipt.Status == contracts.Refused {
		r.Receipt.Seq = 0 // That tells the sender that the id is still undecided.
		return r, nil, nil
	}
	if d.Empty() && (d.Receipt == nil || !d.Next.Exists()) {
		return r, nil, nil
	}
	return r, d.Next, nil
}

func (j *Journal) commit(ctx context.Context, e *entry, r Record, next *thread.Family) error {
	msg, err := r.message(contracts.EventsSubject(next.Ref))
	if err != nil {
		return fmt.Errorf("%w: %w", ErrBroken, err)
	}
	leave := j.Priority.enter(ctx, len(e.Family.Stops)+len(next.Stops) > 0)
	defer leave()
	revision, err := j.bus.Publish(ctx, msg, jetstream.WithExpectLastSequencePerSubject(e.Revision))
	if errors.Is(err, nats.ErrMaxPayload) {
		return fmt.Errorf("%w: a commit of %d bytes is past the server's max_payload: raise that to 1 MB or more", ErrBroken, len(msg.Data))
	}
	if err != nil {
		return err
	}
	e.advance(r, State{next, revision})
	e.grown += len(msg.Data)
	return nil
}

func (j *Journal) lock(ref contracts.Ref) *entry {
	e := j.cache.get(ref)
	e.Lock()
	// A server that has restarted may have lost commits, and given their revisions to others.
	if reconnects := j.bus.Conn.Stats().Reconnects; e.reconnects != reconnects {
		e.forget(ref)
		e.reconnects, e.redacted = reconnects, nil
	}
	if e.tainted {
		e.forget(ref)
	}
	return e
}

func (j *Journal) unlock(e *entry) {
	defer e.Unlock()
	j.cache.charge(e)
}

func (j *Journal) catchUp(ctx context.Context, e *entry) error {
	cached := e.loaded
	if !cached {
		if err := j.restore(ctx, e); err != nil {
			return err
		}
		e.loaded, e.measured = true, 0
	}
	ref := e.Family.Ref
	for c, err := range j.Commits(ctx, ref, e.Family.Seq, e.Revision) {
		if err != nil {
			return err
		}
		c.without(e.redacted)
		next, err := c.ApplyTo(e.Family)
		// It may be the cache that does not fit: the journal may have been purged, and begun anew.
		if err != nil && cached {
			e.forget(ref)
			e.redacted = nil
			return j.catchUp(ctx, e)
		}
		if err != nil {
			return err
		}
		if c.IsCopy() { // The stream is read on from the last commit that it has.
			c.Revision = e.Revision
		}
		e.advance(c.Record, State{next, c.Revision})
		e.measured = 0
	}
	if e.tainted {
		e.forget(ref)
		return j.catchUp(ctx, e)
	}
	return nil
}

func (e *entry) advance(r Record, to State) {
	e.State = to
	e.sinceSnapshot++
	if r.Redacts() && len(to.Family.Redacted) > len(e.redacted) {
		e.redacted, e.tainted = to.Family.Redacted, true
	}
	if r.Change().Deletes() { // The receipts go with the thread.
		e.recent, e.indexed, e.fresh, e.sinceSnapshot = map[string]answer{}, false, nil, 0
	}
	if r.Receipt != nil {
		e.recent[r.ID] = answer{Fingerprint: r.Fingerprint, Receipt: *r.Receipt}
	}
}
