package journal

import (
	"context"
	"iter"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
)

// Reader reads commits in order. A stream cannot change a message, so a redaction leaves
// a hole in the journal, and a copy of the commit in another stream. A Reader fills those in.
type Reader struct {
	bus *bus.Bus
	// missing are the copies that have been waited for in vain.
	missing *lru.Cache[string, struct{}]
}

// NewReader returns a Reader.
func NewReader(b *bus.Bus) Reader {
	missing, _ := lru.New[string, struct{}](CachedFamilies) // It only fails for a size below 1.
	return Reader{b, missing}
}

// Stored is a commit with its place in the stream.
type Stored struct {
	Record
	// Revision is the commit's stream sequence. For a copy, it is the one that the
	// original had, or after a restore one that is no later than the next commit's.
	Revision uint64
}

// IsCopy reports whether the commit is no longer in the journal's stream.
func (s Stored) IsCopy() bool { return s.CopyOf != 0 }

// Commits yields those that follow the one at a revision, which ended at the event seq.
func (r Reader) Commits(ctx context.Context, ref contracts.Ref, seq, revision uint64) iter.Seq2[Stored, error] {
	return func(yield func(Stored, error) bool) {
		for seq, revision := seq, revision; ; {
			next, err := r.next(ctx, ref, revision)
			if err != nil {
				yield(next, err)
			}
			if next.Revision == 0 || err != nil {
				return
			}
			for commit, err := range r.UpTo(ctx, ref, seq, next) {
				if !yield(commit, err) || err != nil {
					return
				}
			}
			seq, revision = next.Seq, next.Revision
		}
	}
}

// UpTo yields the copies that lie between the event seq and a commit, and then that commit.
// If one is lost, the commit does not apply.
func (r Reader) UpTo(ctx context.Context, ref contracts.Ref, seq uint64, next Stored) iter.Seq2[Stored, error] {
	return func(yield func(Stored, error) bool) {
		for seq := seq; seq < next.follows() && !next.Buries(); {
			copied, err := r.awaitCopy(ctx, wire.CopySubject(ref, seq+1))
			if err == nil && copied.Seq <= seq {
				break
			}
			if !yield(Stored{copied, min(copied.CopyOf, next.Revision)}, err) || err != nil {
				return
			}
			seq = copied.Seq
		}
		yield(next, nil)
	}
}

// next returns the first commit in the stream after a revision. Its own is 0 if there is none.
func (r Reader) next(ctx context.Context, ref contracts.Ref, after uint64) (Stored, error) {
	stored, err := r.bus.Next(ctx, contracts.StreamEvents, contracts.EventsSubject(ref), after)
	if stored == nil || err != nil {
		return Stored{}, err
	}
	record, err := Decode(stored.Data)
	return Stored{record, stored.Sequence}, err
}

// awaitCopy returns an empty commit if there is none. A copy is stored before its
// original is removed, so one that seems to be missing may only be late.
func (r Reader) awaitCopy(ctx context.Context, subject string) (Record, error) {
	for deadline := time.Now().Add(times.StaleRead); ; {
		switch stored, err := r.bus.Last(ctx, contracts.StreamRedacted, subject); {
		case err != nil:
			return Record{}, err
		case stored != nil:
			return Decode(stored.Data)
		case r.missing.Contains(subject) || time.Now().After(deadline):
			r.missing.Add(subject, struct{}{})
			return Record{}, nil
		}
		if err := retry.Pause(ctx, times.StaleRead/40); err != nil {
			return Record{}, err
		}
	}
}
