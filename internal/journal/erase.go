package journal

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/ledger"
	"github.com/belay-run/belay/internal/redact"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/wire"
)

// ErrNotDeleted means that a journal has no tombstone, or that the server which answered is behind.
var ErrNotDeleted = errors.New("the thread is not deleted")

// Erase overwrites a deleted family's commits, and removes its snapshots and receipts. It
// leaves the tombstone, and after that the family's audit and spend. It is safe to repeat.
func (j *Journal) Erase(ctx context.Context, ref contracts.Ref) error {
	found, err := j.survey(ctx, ref)
	if err != nil {
		return err
	}
	if err := j.storeRemains(ctx, found); err != nil {
		return err
	}
	// From the newest on, so that every reader finds the journal's start and then the tombstone.
	for _, revision := range slices.Backward(found.toShred) {
		if err := j.bus.ShredMsg(ctx, contracts.StreamEvents, revision); err != nil {
			return err
		}
	}
	return errors.Join(j.bus.Shred(ctx, contracts.StreamRedacted, wire.CopiesSubject(ref)), j.indexes.drop(ctx, ref))
}

// erasure is the work that a deleted family's journal has left to do.
type erasure struct {
	State
	// toShred are the revisions before the tombstone.
	toShred []uint64
	book    ledger.Book
	// stored are the parts of the remains that follow it.
	stored []ledger.Remains
}

// survey passes over what is damaged, as that must be erased all the same.
func (j *Journal) survey(ctx context.Context, ref contracts.Ref) (*erasure, error) {
	found := &erasure{State: State{Family: thread.New(ref)}}
	for {
		next, err := j.next(ctx, ref, found.Revision)
		switch {
		case err != nil && !errors.Is(err, ErrBroken):
			return nil, err
		case next.Revision == 0 && found.Family.Deleted:
			return found, nil
		case next.Revision == 0:
			return nil, ErrNotDeleted
		case next.Remains != nil:
			found.stored = append(found.stored, *next.Remains)
		case !next.IsTombstone() && !found.Family.Deleted:
			found.toShred = append(found.toShred, next.Revision)
		}
		found.Revision = next.Revision
		if err != nil {
			continue
		}
		for c, err := range j.UpTo(ctx, ref, found.Family.Seq, next) {
			if err != nil && !errors.Is(err, ErrBroken) {
				return nil, err
			}
			if after, damage := c.ApplyTo(found.Family); err == nil && damage == nil {
				found.book.Enter(found.Family, after, c.Change(), c.Revision)
				found.Family = after
			}
		}
	}
}

// storeRemains adds the parts that are missing. No commit is erased before the last part
// is stored, so until then every eraser makes the same ones.
func (j *Journal) storeRemains(ctx context.Context, found *erasure) error {
	parts, have := found.book.Parts(), len(found.stored)
	if len(found.toShred) == 0 || have > 0 && found.stored[have-1].Last {
		return nil
	}
	for _, part := range parts[min(have, len(parts)):] {
		r := Record{Remains: &part}
		r.describe(found.Family, time.Now())
		msg, err := r.message(contracts.EventsSubject(found.Family.Ref))
		if err == nil {
			found.Revision, err = j.bus.Publish(ctx, msg, jetstream.WithExpectLastSequencePerSubject(found.Revision))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// withoutText is for a tombstone's commit, which is never erased, and can have other events
// too. It works on a copy, as the events share their data with the state before.
func (r Record) withoutText() (Record, error) {
	body, err := contracts.MessagePack.Marshal(r)
	if err != nil {
		return r, err
	}
	blank, err := Decode(body)
	blank.blank(contracts.Redaction{Events: []contracts.EventRange{{First: 1, Last: r.Seq}}})
	return blank, err
}

// Redact carries out the redaction that is pending in a state. It replaces each commit
// that has one of the texts by a copy without them, and overwrites the keys of the
// snapshots. It is safe to repeat, also late.
func (j *Journal) Redact(ctx context.Context, at State) error {
	ref, redaction := at.Family.Ref, *at.Family.Redacting
	var seq uint64
	for c, err := range j.Commits(ctx, ref, 0, 0) {
		if err != nil {
			return err
		}
		// The request's own commit comes no later, and has no text to erase.
		seq = c.Seq
		if seq >= at.Family.Seq {
			break
		}
		overlaps := func(r contracts.EventRange) bool { return r.First <= c.Seq && r.Last > c.follows() }
		switch {
		case c.Key != nil:
			err = j.bus.ShredMsg(ctx, contracts.StreamEvents, c.Revision)
		case slices.ContainsFunc(redaction.Events, overlaps) && len(c.Events) > 0:
			err = j.replace(ctx, ref, c, redaction)
		}
		if err != nil {
			return err
		}
	}
	if seq < at.Family.Seq {
		return ErrBehind
	}
	return nil
}

func (j *Journal) replace(ctx context.Context, ref contracts.Ref, c Stored, redaction contracts.Redaction) error {
	subject := wire.CopySubject(ref, c.follows()+1)
	// The latest copy may lack more than c does. The expected sequence keeps an eraser that
	// was frozen from bringing back what a later redaction has removed.
	latest, err := j.bus.Last(ctx, contracts.StreamRedacted, subject)
	if err != nil {
		return err
	}
	copied, sequence, stored := c.Record, uint64(0), false
	copied.CopyOf = c.Revision
	if latest != nil {
		sequence = latest.Sequence
		// After a restore or a lost tail, it may be the copy of a commit that this journal never had.
		if r, err := Decode(latest.Data); err == nil && len(r.Events) > 0 && r.Events[0].Time.Equal(c.Events[0].Time) {
			copied, stored = r, true
		}
	}
	switch changed := copied.blank(redaction); {
	case !changed && !stored:
		return nil
	case changed:
		msg, err := copied.message(subject)
		if err == nil {
			sequence, err = j.bus.Publish(ctx, msg, jetstream.WithExpectLastSequencePerSubject(sequence))
		}
		if err != nil {
			return err
		}
	}
	shred := func(earlier *bus.Stored) error {
		return j.bus.ShredMsg(ctx, contracts.StreamRedacted, earlier.Sequence)
	}
	if err := j.bus.Walk(ctx, contracts.StreamRedacted, subject, bus.Span{Before: sequence}, shred); err != nil {
		return err
	}
	if c.IsCopy() {
		return nil
	}
	return j.bus.ShredMsg(ctx, contracts.StreamEvents, c.Revision)
}

// without is for every reader, as a server that lags may still answer with an original.
func (r *Record) without(redactions []contracts.Redaction) {
	for _, redaction := range redactions {
		r.blank(redaction)
	}
}

// blank changes the events in place, and reports whether they had any text.
func (r *Record) blank(redaction contracts.Redaction) bool {
	if !redact.Blank(r.Events, redaction) {
		return false
	}
	if r.Receipt != nil && r.Receipt.Detail != "" {
		r.Receipt.Detail = contracts.Erased
	}
	return true
}
