package verify

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
)

// ErrNewerFormat means that a journal cannot be judged by this release's rules.
var ErrNewerFormat = errors.New("the journal was written by a later release: verify it with that release")

// family is the audit of one journal in a deployment.
type family struct {
	*Journal
	store store
	// revision is the stream sequence of the last commit read.
	revision uint64
	// tombstone is that of the commit which deleted the family.
	tombstone uint64
	// committed has the revision of each command, by the key of its indexed receipt.
	committed map[string]uint64
	report    Report
}

// record is a commit, with the one private field that shows where a report came from.
type record struct {
	contracts.Commit
	Mark *struct {
		// Loss is set if the mark is no report's.
		Loss  *struct{} `json:"loss"`
		Child string    `json:"child"`
		Epoch uint64    `json:"epoch"`
	} `json:"mark"`
}

func (f *family) catchUp(ctx context.Context) error {
	return f.store.walk(ctx, contracts.StreamEvents, contracts.EventsSubject(f.ref), f.revision, func(stored *bus.Stored) error {
		if err := f.fillHole(ctx, stored); err != nil {
			return err
		}
		return f.read(stored)
	})
}

// fillHole reads the copies of the commits that a redaction has removed before a stored one.
func (f *family) fillHole(ctx context.Context, next *bus.Stored) error {
	var c contracts.Commit
	if contracts.Unmarshal(next.Data, &c) != nil || f.skipsToTombstone(c) {
		return nil //nolint:nilerr // The reading of that commit reports it.
	}
	for f.seq+uint64(len(c.Events)) < c.Seq {
		before := f.seq
		copied, err := f.store.last(ctx, contracts.StreamRedacted, fmt.Sprintf("belay.redacted.%s.%d", f.ref, f.seq+1))
		if copied == nil {
			return err
		}
		copied.Sequence = next.Sequence
		if err := f.read(copied); err != nil || f.seq <= before {
			return err
		}
	}
	return nil
}

func (f *family) read(stored *bus.Stored) error {
	f.revision = stored.Sequence
	f.report.Threads = 1
	f.report.Commits++
	var r record
	if err := contracts.Unmarshal(stored.Data, &r); err != nil || r.Version < 1 || r.Version > contracts.FormatVersion {
		return f.unreadable(stored)
	}
	f.report.Events += len(r.Events)
	if _, known := f.committed[receiptKey(r.ID)]; r.Receipt != nil && !known {
		f.committed[receiptKey(r.ID)] = stored.Sequence
	}
	// A claim is marked with the epoch that it creates, and a release with the one that it ends.
	current := f.markIsCurrent(r)
	f.violate(f.Add(r.Commit)...)
	if f.deleted && f.tombstone == 0 {
		f.tombstone = stored.Sequence
	}
	if !current && !f.markIsCurrent(r) {
		f.violate(Violation{stoppedMeansStopped, f.ref, f.seq, fmt.Sprintf("a report from the stale epoch %d was accepted", r.Mark.Epoch)})
	}
	return nil
}

func (f *family) markIsCurrent(r record) bool {
	if r.Mark == nil || r.Mark.Loss != nil {
		return true
	}
	t := f.byName[r.Mark.Child]
	return t != nil && t.env != nil && t.env.epoch == r.Mark.Epoch
}

// unreadable tells a later format, whose other fields may have any shape, from damage.
func (f *family) unreadable(stored *bus.Stored) error {
	if format := contracts.FormatOf(stored.Data); format > contracts.FormatVersion {
		return fmt.Errorf("%w (it has format %d, and this one reads %d)", ErrNewerFormat, format, contracts.FormatVersion)
	}
	f.violate(Violation{intact, f.ref, f.seq, fmt.Sprintf("message %d of %s is no commit", stored.Sequence, contracts.StreamEvents)})
	return nil
}

func (f *family) violate(found ...Violation) {
	f.report.list(&f.report.Violations, listedPerFamily, found...)
}

// summarize counts what is in progress, and reports what has taken too long.
func (f *family) summarize(patience time.Duration) {
	overdue := func(guarantee int, since moment, allowed time.Duration, format string, args ...any) {
		if age := time.Since(since.time); age > patience+allowed {
			detail := fmt.Sprintf(format, args...)
			f.report.list(&f.report.Overdue, listedPerFamily, Violation{guarantee, f.ref, since.seq, detail + " after " + age.Round(time.Second).String()})
		}
	}
	for _, id := range slices.Sorted(maps.Keys(f.stops)) {
		s := f.stops[id]
		if s.settled {
			continue
		}
		f.report.Stopping++
		var allowed time.Duration
		for _, env := range s.envs {
			allowed = max(allowed, env.stopTimeout)
		}
		overdue(stoppedMeansStopped, s.requested, allowed, "Stop %q has not settled", id)
	}
	for _, t := range f.threads {
		if t.run != nil && t.run.env != nil {
			f.report.Running++
		}
		if t.kind == contracts.ChildNative && t.atWork {
			f.report.Running++
		}
		if t.tearingDown() && t.stops == 0 {
			overdue(stoppedMeansStopped, t.env.closed, t.env.stopTimeout, "node %s has not torn environment %d down", t.env.node, t.env.epoch)
		}
		for _, q := range t.open {
			if q.deadline.IsZero() {
				overdue(noRequestStranded, q.raised, 0, "the approval service has not screened request %s", q.id)
			} else {
				overdue(noRequestStranded, moment{q.raised.seq, q.deadline}, 0, "request %s is past its deadline, and still open", q.id)
			}
		}
	}
}
