// Package journal keeps each family's commits on one JetStream subject.
//
// Every commit is published with the sequence that its writer believes to be the
// subject's last. That alone keeps two writers apart: the loser catches up and
// decides again. The cache may therefore be stale without harm, as long as
// nothing is answered from it before a commit or a read from the stream's leader
// has confirmed it.
//
// [Journal.Submit] is the way in. A commit is a [Record], and holds its command's receipt,
// which is how a repeat is known. A [Reader] reads commits and events back. The cache, and the
// stored snapshots and receipts (indexes.go), bound the cost of a load. A redaction replaces
// commits, and a delete removes them (erase.go).
package journal

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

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
	indexes
	log   *slog.Logger
	cache *cache
	// replays keeps the search for old outcomes from taking all of a replica's room for queries.
	replays *semaphore.Weighted
	// background counts the snapshots that are being written.
	background sync.WaitGroup
}

// State is a family at one point in its journal.
type State struct {
	Family *thread.Family
	// Revision is the stream sequence of the last commit, or 0.
	Revision uint64
}

// New returns a Journal with an empty cache.
func New(b *bus.Bus, log *slog.Logger) *Journal {
	reader := NewReader(b)
	return &Journal{
		Reader: reader, log: log, cache: newCache(CachedFamilies, CachedBytes),
		indexes: indexes{
			commits:   reader,
			snapshots: bus.NewBucket[snapshot](b, bus.BucketSnapshots),
			receipts:  bus.NewBucket[answer](b, bus.BucketReceipts),
		},
		replays: semaphore.NewWeighted(4),
		Sleeps:  func(time.Time) []thread.Sleep { return nil },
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
	Since   uint64
	Outcome Outcome
	// Receipt is set for a command.
	Receipt *contracts.Receipt
	// Committed is empty unless the outcome is Decided.
	Committed thread.Change
}

// Outcome says what the journal did with an input.
type Outcome uint8

// The outcomes.
const (
	Unchanged  Outcome = iota // it was no command, and changed nothing
	Decided                   // this very call stored its commit
	Repeated                  // an earlier commit has the command's receipt
	Unrecorded                // no commit has the receipt: there is no thread, or no room for a refusal
)

// Submit decides an input and commits what it causes. It gives the world its time. After an
// error the commit may or may not have been stored, and it is safe to submit the input again.
func (j *Journal) Submit(ctx context.Context, ref contracts.Ref, in thread.Input, w thread.World) (Result, error) {
	e := j.lock(ref)
	defer j.unlock(e)
	for confirmed, conflict := !e.loaded, false; ; confirmed = true {
		if confirmed {
			if err := j.confirm(ctx, e, conflict); err != nil {
				return Result{}, err
			}
		}
		before := e.State
		record, next, err := j.decide(ctx, e, in, w)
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
		conflict = bus.IsConflict(err)
		if conflict {
			continue
		}
		result := Result{Before: before.Family, Since: before.Revision, State: e.State, Receipt: record.Receipt}
		switch {
		case err != nil:
		case next != nil:
			result.Outcome, result.Committed = Decided, record.Change()
		// Only a receipt that was decided just now has its id in the record.
		case record.ID != "" && record.Receipt.Status == contracts.Refused:
			result.Outcome = Unrecorded
		case record.Receipt != nil:
			result.Outcome = Repeated
		}
		return result, err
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
func (j *Journal) decide(
	ctx context.Context, e *entry, in thread.Input, w thread.World,
) (r Record, next *thread.Family, err error) {
	defer contain(&err)
	c, isCommand := in.(thread.Command)
	if isCommand {
		if r.Fingerprint, err = fingerprint(c); err != nil {
			return r, nil, fmt.Errorf("%w: %w", ErrBroken, err)
		}
		if r.Receipt, err = j.indexes.repeat(ctx, e, c, r.Fingerprint); r.Receipt != nil || err != nil {
			return r, nil, err
		}
		if c.Early && e.Family.Exists() {
			return r, nil, ErrExists
		}
		r.ID = c.ID
	}
	w.Now = time.Now()
	w.Sleeps = j.Sleeps(w.Now)
	d := e.Family.Decide(in, w)
	r.describe(d.Next, w.Now)
	r.Receipt, r.Mark, r.Events = d.Receipt, d.Mark, append(r.Events, d.Events...)
	if d.Deletes() {
		if r, err = r.withoutText(); err != nil {
			return r, nil, err
		}
	}
	if d.Empty() && (d.Receipt == nil || d.Receipt.Seq == 0 || !d.Next.Exists()) {
		return r, nil, nil
	}
	return r, d.Next, nil
}

func (j *Journal) commit(ctx context.Context, e *entry, r Record, next *thread.Family) error {
	msg, err := r.message(contracts.EventsSubject(next.Ref))
	if err != nil {
		return fmt.Errorf("%w: %w", ErrBroken, err)
	}
	release := j.Priority.enter(ctx, len(e.Family.Stops)+len(next.Stops) > 0)
	defer release()
	revision, err := j.bus.Publish(ctx, msg, jetstream.WithExpectLastSequencePerSubject(e.Revision))
	if errors.Is(err, nats.ErrMaxPayload) {
		return fmt.Errorf("%w: a commit of %d bytes is past the server's max_payload: raise that to 1 MB or more",
			ErrBroken, len(msg.Data))
	}
	if err != nil {
		return err
	}
	e.advance(r, State{next, revision})
	e.grown += len(msg.Data)
	return nil
}

// snapshotIfDue writes a snapshot beside the decisions that follow. One that
// fails costs nothing but a slower load until the next. There is one at a time,
// or under a flood each would copy and write all that those before it have not.
func (j *Journal) snapshotIfDue(ctx context.Context, e *entry) {
	if e.sinceSnapshot < snapshotEvery || e.snapshotting || e.tainted || e.Family.Redacting != nil {
		return
	}
	last := Record{Key: make([]byte, 16)}
	last.describe(e.Family, time.Now())
	_, _ = rand.Read(last.Key) // It never fails.
	if j.commit(ctx, e, last, e.Family) != nil {
		return
	}
	e.sinceSnapshot, e.snapshotting = 0, true
	state, receipts := e.State, maps.Clone(e.recent)
	j.background.Go(func() {
		err := j.indexes.save(ctx, e, state, last.Key, receipts)
		if err != nil && ctx.Err() == nil && !errors.Is(err, bus.ErrSuperseded) {
			j.log.Warn("no snapshot was written", "thread", state.Family.Ref, "error", err)
		}
		e.Lock()
		deleted := e.Family.Deleted
		e.snapshotting, e.indexed = false, e.indexed && !deleted
		e.Unlock()
		// The erasure may have come before these writes.
		if deleted {
			if err := j.indexes.drop(ctx, state.Family.Ref); err != nil {
				j.log.Warn("a deleted thread's snapshot may be left", "thread", state.Family.Ref, "error", err)
			}
		}
	})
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
		if err := j.indexes.restore(ctx, e); err != nil {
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

// DropLost removes what lost commits have left in the indexes. A receipt would tell the
// sender of a lost command that it need not send it again.
func (j *Journal) DropLost(ctx context.Context, ref contracts.Ref) error {
	// The index is read first, so that the journal must have each command that is not lost.
	indexed, err := j.receipts.Entries(ctx, ref.String()+".*")
	if err != nil {
		return err
	}
	err = errors.Join(j.snapshots.Purge(ctx, ref.String()+".*"), j.snapshots.Purge(ctx, ref.String()))
	if err != nil || len(indexed) == 0 {
		return err
	}
	state, err := j.Load(ctx, ref)
	if err != nil {
		return err
	}
	kept, reached := map[string]uint64{}, uint64(0)
	for c, err := range j.Commits(ctx, ref, 0, 0) {
		if err != nil {
			return err
		}
		reached = c.Revision
		if c.Receipt != nil {
			kept[receiptKey(ref, c.ID)] = c.Receipt.Seq
		}
	}
	if reached < state.Revision {
		return ErrBehind
	}
	for _, entry := range indexed {
		if seq, found := kept[entry.Key]; entry.Value != nil && (!found || seq != entry.Value.Receipt.Seq) {
			err = errors.Join(err, j.receipts.Purge(ctx, entry.Key))
		}
	}
	return err
}
