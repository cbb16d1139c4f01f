package journal

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
)

// Erase removes a deleted family's commits, snapshots and receipts, and leaves its tombstone.
func (j *Journal) Erase(ctx context.Context, ref contracts.Ref) error {
	state, err := j.Load(ctx, ref)
	if err != nil {
		return err
	}
	if !state.Family.Deleted {
		return errBehind
	}
	journals, err := j.bus.JS.Stream(ctx, contracts.StreamEvents)
	if err != nil {
		return err
	}
	return errors.Join(
		journals.Purge(ctx, jetstream.WithPurgeSubject(contracts.EventsSubject(ref)), jetstream.WithPurgeSequence(state.Revision)),
		j.snapshots.Purge(ctx, ref.String()),
		j.snapshots.Purge(ctx, ref.String()+".*"),
		j.receipts.Forget(ctx, ref.String()+".*"),
	)
}
