package projection

import (
	"context"
	"fmt"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/journal"
)

// landmark is what a position is known by. A store that has lost its last commits gives
// their sequences out again, or leaves a gap, so the number alone does not do.
type landmark struct {
	Ref contracts.Ref `json:"ref"`
	// Stored is when the commit was, in Unix nanoseconds, and Seq that of its last event.
	Stored int64  `json:"stored"`
	Seq    uint64 `json:"seq"`
}

func (c commit) landmark() landmark {
	record, _ := journal.Decode(c.body) // One that cannot be read is known by its time.
	return landmark{c.ref, c.stored.UnixNano(), record.Seq}
}

// find fails with errUnusable if the store has lost the commit at a sequence.
func (l landmark) find(ctx context.Context, b *bus.Bus, sequence uint64) error {
	if sequence == 0 {
		return nil
	}
	found, err := b.Next(ctx, contracts.StreamEvents, contracts.EventsSubject(l.Ref), sequence-1)
	switch {
	case err != nil:
		return err
	case found == nil:
	case found.Sequence == sequence:
		if found.Time.UnixNano() == l.Stored {
			return nil
		}
	default: // What follows a commit that was erased goes on from it.
		if next, err := journal.Decode(found.Data); err == nil && next.Seq >= l.Seq+uint64(len(next.Events)) {
			return nil
		}
	}
	return fmt.Errorf("%w: %s has lost its last commits", errUnusable, contracts.StreamEvents)
}
