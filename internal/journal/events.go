package journal

import (
	"context"
	"iter"

	"github.com/belay-run/belay/contracts"
)

// Events yields a family's events after a seq, up to the state at, or else an error.
func (j *Journal) Events(ctx context.Context, at State, after uint64) iter.Seq2[contracts.Event, error] {
	return func(yield func(contracts.Event, error) bool) {
		if after >= at.Family.Seq {
			return
		}
		from, err := j.seek(ctx, at, after)
		if err != nil {
			yield(contracts.Event{}, err)
			return
		}
		for c, err := range j.Commits(ctx, at.Family.Ref, from.seq, from.revision) {
			if err != nil {
				yield(contracts.Event{}, err)
				return
			}
			c.without(at.Family.Redacted)
			for _, e := range c.Events {
				if e.Seq > after && !yield(e, nil) {
					return
				}
			}
			if c.Seq >= at.Family.Seq {
				return
			}
		}
		yield(contracts.Event{}, ErrBehind)
	}
}

// place is where a reading begins: after an event, and after a revision.
type place struct{ seq, revision uint64 }

// seek returns a place just before the commit with event after+1, or before the hole
// that has it. Seqs rise with revisions, so a binary search needs no index.
func (j *Journal) seek(ctx context.Context, at State, after uint64) (low place, err error) {
	for high := at.Revision - 1; after > 0 && low.revision < high; {
		middle := low.revision + (high-low.revision)/2
		switch c, err := j.next(ctx, at.Family.Ref, middle); {
		case err != nil || c.Revision == 0:
			return place{}, err
		case c.Seq <= after:
			low = place{c.Seq, c.Revision}
		case c.follows() <= after:
			return place{c.follows(), c.Revision - 1}, nil
		default:
			high = middle
		}
	}
	return low, nil
}

// RunEnd returns the last event of a run that has ended, given its number too.
func (j *Journal) RunEnd(ctx context.Context, at State, run string, number uint64) (contracts.Event, error) {
	var low place
	for high := at.Revision; low.revision < high; {
		middle := low.revision + (high-low.revision)/2
		switch c, err := j.next(ctx, at.Family.Ref, middle); {
		case err != nil:
			return contracts.Event{}, err
		case c.Runs != 0 && c.Runs < number: // Commits of earlier releases have no count.
			low = place{c.Seq, c.Revision}
		default:
			high = middle
		}
	}
	for c, err := range j.Commits(ctx, at.Family.Ref, low.seq, low.revision) {
		if err != nil {
			return contracts.Event{}, err
		}
		for _, e := range c.Events {
			if _, ended := e.Data.(*contracts.RunEnded); ended && e.Run == run {
				return e, nil
			}
		}
	}
	return contracts.Event{}, ErrBehind
}
