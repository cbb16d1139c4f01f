package journal

import (
	"context"
	"errors"

	"github.com/belay-run/belay/contracts"
)

// SnapshotAt returns the stream sequence of the commit that a family's snapshot was taken at, or 0.
func (j *Journal) SnapshotAt(ctx context.Context, ref contracts.Ref) (uint64, error) {
	s, err := j.snapshots.Get(ctx, ref.String())
	if s == nil {
		return 0, err
	}
	return s.Revision, nil
}

// DropLost removes what lost commits have left in the indexes. A receipt would tell the
// sender of a lost command that it need not send it again.
func (j *Journal) DropLost(ctx context.Context, ref contracts.Ref) error {
	// The index is read first, so that the journal must have each command that is not lost.
	indexed, err := j.receipts.Entries(ctx, ref.String()+".*")
	if err != nil {
		return err
	}
	if err := errors.Join(j.snapshots.Purge(ctx, ref.String()+".*"), j.snapshots.Purge(ctx, ref.String())); err != nil || len(indexed) == 0 {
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
		if reached = c.Revision; c.Receipt != nil {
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
