package journal

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/ledger"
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
	for _, revision := range slices.Backward(found.doomed) {
		if err := j.bus.ShredMsg(ctx, contracts.StreamEvents, revision); err != nil {
			return err
		}
	}
	return errors.Join(j.bus.Shred(ctx, contracts.StreamRedacted, wire.CopiesSubject(ref)), j.dropIndexes(ctx, ref))
}

// dropIndexes only purges, as neither has a text that can be read without the journal.
func (j *Journal) dropIndexes(ctx context.Context, ref contracts.Ref) error {
	return errors.Join(
		j.snapshots.Purge(ctx, ref.String()),
		j.snapshots.Purge(ctx, ref.String()+".*"),
		j.receipts.Forget(ctx, ref.String()+".*"),
	)
}

// estate is what a deleted family's journal holds.
type estate struct {
	State
	// doomed are the revisions before the tombstone.
	doomed []uint64
	book   ledger.Book
	// stored are the parts of the remains that follow it.
	stored []ledger.Remains
}

// survey passes over what is damaged, as that must be erased all the same.
func (j *Journal) survey(ctx context.Context, ref contracts.Ref) (*estate, error) {
	found := &estate{State: State{Family: thread.New(ref)}}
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
		case !next.Buries() && !found.Family.Deleted:
			found.doomed = append(found.doomed, next.Revision)
		}
		if found.Revision = next.Revision; err != nil {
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
func (j *Journal) storeRemains(ctx context.Context, found *estate) error {
	parts, have := found.book.Parts(), len(found.stored)
	if len(found.doomed) == 0 || have > 0 && found.stored[have-1].Last {
		return nil
	}
	for _, part := range parts[min(have, len(parts)):] {
		r := Record{Remains: &part}
		r.leave(found.Family, time.Now())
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
