package journal

import (
	"cmp"
	"context"
	"iter"

	"github.com/belay-run/belay/contracts"
)

// Events yields a family's events after a seq, up to the state at.
func (j *Journal) Events(ctx context.Context, at State, after uint64) iter.Seq2[contracts.Event, error] {
	return func(yield func(contracts.Event, error) bool) {
		if after >= at.Family.Seq {
			return
		}
		revision, err := j.seek(ctx, at, after)
		for err == nil && after < at.Family.Seq {
			var r Record
			if r, revision, err = j.next(ctx, at.Family.Ref, revision); revision == 0 {
				break
			}
			for _, e := range r.Events {
				if e.Seq > after && !yield(e, nil) {
					return
				}
			}
			after = max(after, r.Seq)
		}
		if err != nil {
			yield(contracts.Event{}, err)
		}
	}
}

// seek returns the revision after which the commit with event after+1 comes
// next. Seqs rise with revisions, so a binary search needs no index.
func (j *Journal) seek(ctx context.Context, at State, after uint64) (uint64, error) {
	low, high := uint64(0), at.Revision-1
	for after > 0 && low < high {
		middle := low + (high-low)/2
		r, revision, err := j.next(ctx, at.Family.Ref, middle)
		switch {
		case err != nil || revision == 0:
			return 0, err
		case r.Seq <= after:
			low = revision
		case r.Seq-uint64(len(r.Events)) <= after:
			return middle, nil
		default:
			high = middle
		}
	}
	return low, nil
}

// RunEnd returns the last event of a run that has ended, given its number too.
func (j *Journal) RunEnd(ctx context.Context, at State, run string, number uint64) (contracts.Event, error) {
	ref, after := at.Family.Ref, uint64(0)
	for high := at.Revision; after < high; {
		middle := after + (high-after)/2
		switch r, revision, err := j.next(ctx, ref, middle); {
		case err != nil:
			return contracts.Event{}, err
		case r.Runs != 0 && r.Runs < number: // Commits of earlier releases have no count.
			after = revision
		default:
			high = middle
		}
	}
	for {
		r, revision, err := j.next(ctx, ref, after)
		if after = revision; revision == 0 || err != nil {
			return contracts.Event{}, cmp.Or(err, errBehind)
		}
		for _, e := range r.Events {
			if _, ended := e.Data.(*contracts.RunEnded); ended && e.Run == run {
				return e, nil
			}
		}
	}
}
