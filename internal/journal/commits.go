package journal

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/ledger"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
)

// Errors that no retry can mend.
var (
	// ErrNewerFormat means that this release must not touch the journals.
	ErrNewerFormat = errors.New("the journal was written by a later release: upgrade this service")
	// ErrBroken means that one family cannot go on. The others can.
	ErrBroken = errors.New("the thread's journal cannot be continued")
)

// Record is a commit as it is stored: the public part, and the private.
type Record struct {
	contracts.Commit
	// Fingerprint tells a command's retry from another command with its id.
	Fingerprint string     `json:"fingerprint,omitempty"`
	Mark        *wire.Mark `json:"mark,omitempty"`
	// Runs counts the family's runs so far, so that one can be searched for.
	Runs uint64 `json:"runs,omitempty"`
	// ActiveAt is when the family was last used, if this commit is no use of it. With
	// Archived, it lets retention judge a family by its last commit alone.
	ActiveAt time.Time `json:"active_at,omitempty,omitzero"`
	Archived bool      `json:"archived,omitempty"`
	// Key opens the snapshot that was taken here. Such a commit holds nothing else.
	Key []byte `json:"key,omitempty"`
	// CopyOf is the revision of the commit that this redacted copy stands for.
	CopyOf uint64 `json:"copy_of,omitempty"`
	// Remains is all that a commit after the tombstone holds.
	Remains *ledger.Remains `json:"remains,omitempty"`
}

// Change is what the commit does to its family.
func (r Record) Change() thread.Change { return thread.Change{Mark: r.Mark, Events: r.Events} }

// IsTombstone reports whether the commit is a tombstone, or follows one.
func (r Record) IsTombstone() bool { return r.Remains != nil || r.Change().Deletes() }

// Redacts reports whether the commit ends a redaction. What was read before it must then
// be read again.
func (r Record) Redacts() bool {
	return slices.ContainsFunc(r.Events, func(e contracts.Event) bool {
		_, is := e.Data.(*contracts.ThreadRedacted)
		return is
	})
}

// follows returns the last event before the commit.
func (r Record) follows() uint64 { return r.Seq - uint64(len(r.Events)) }

// describe makes r a commit, with no events yet, after which the family is f, at the time now.
func (r *Record) describe(f *thread.Family, now time.Time) {
	r.Version, r.Events = contracts.FormatVersion, []contracts.Event{}
	r.Seq, r.Runs, r.Archived = f.Seq, f.Runs, f.Archived
	if !f.ActiveAt.Equal(now) {
		r.ActiveAt = f.ActiveAt
	}
}

// Decode reads a stored commit.
func Decode(body []byte) (Record, error) {
	var r Record
	err := contracts.Unmarshal(body, &r)
	if err != nil {
		r.Version = contracts.FormatOf(body)
	}
	switch {
	case r.Version > contracts.FormatVersion:
		return r, fmt.Errorf("%w (it has format %d, and this release reads %d)",
			ErrNewerFormat, r.Version, contracts.FormatVersion)
	case err != nil:
		return r, fmt.Errorf("%w: %w", ErrBroken, err)
	case r.Version < 1:
		return r, fmt.Errorf("%w: it holds a message that is no commit", ErrBroken)
	}
	return r, nil
}

// ApplyTo returns the family after the commit.
func (r Record) ApplyTo(f *thread.Family) (next *thread.Family, err error) {
	defer contain(&err)
	if r.follows() != f.Seq && !r.Change().Deletes() {
		return nil, fmt.Errorf("%w: the events after %d are missing", ErrBroken, f.Seq)
	}
	return f.Apply(r.Change()), nil
}

// contain keeps a broken invariant in one family from ending the process, which
// the redelivered input would then do again, for ever.
func contain(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%w: %v", ErrBroken, cause)
	}
}

func (r Record) message(subject string) (*nats.Msg, error) {
	msg, err := bus.Message(subject, r)
	var types []string
	for _, e := range r.Events {
		if !slices.Contains(types, string(e.Type)) {
			types = append(types, string(e.Type))
		}
	}
	if len(types) > 0 {
		msg.Header.Set(contracts.HeaderEvents, strings.Join(types, " "))
	}
	return msg, err
}

// fingerprint covers a command's meaning, whatever its encoding and spelling.
// Commands that could not be read have their objection as their meaning.
func fingerprint(c thread.Command) (string, error) {
	var meaning any = c.Body
	if c.Body == nil {
		meaning = c.Objection.Code
	}
	// A Value sorts its keys, and so outlives any reordering of the struct.
	canonical, err := contracts.ValueOf(meaning)
	return digest(string(c.Verb) + " " + string(canonical)), err
}

func digest(text string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(text))) }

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
		for seq := seq; seq < next.follows() && !next.IsTombstone(); {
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

// Events yields a family's events after a seq, up to the state at, or else an error.
func (r Reader) Events(ctx context.Context, at State, after uint64) iter.Seq2[contracts.Event, error] {
	return func(yield func(contracts.Event, error) bool) {
		if after >= at.Family.Seq {
			return
		}
		from, err := r.seek(ctx, at, after, 0)
		if err != nil {
			yield(contracts.Event{}, err)
			return
		}
		for c, err := range r.Commits(ctx, at.Family.Ref, from.seq, from.revision) {
			if err != nil {
				yield(contracts.Event{}, err)
				return
			}
			if !c.yieldEvents(at, after, yield) {
				return
			}
		}
		yield(contracts.Event{}, ErrBehind)
	}
}

// yieldEvents yields the commit's events after a seq, and reports whether a reading up to at goes on.
func (r Record) yieldEvents(at State, after uint64, yield func(contracts.Event, error) bool) bool {
	r.without(at.Family.Redacted)
	for _, e := range r.Events {
		if e.Seq > after && !yield(e, nil) {
			return false
		}
	}
	return r.Seq < at.Family.Seq
}

// place is where a reading begins: after an event, and after a revision.
type place struct{ seq, revision uint64 }

// seek returns a place just before the commit with event after+1, or before the hole that has
// it. Given the number of a run instead, it returns one before that run began. Both rise with
// revisions, so a binary search needs no index.
func (r Reader) seek(ctx context.Context, at State, after, run uint64) (low place, err error) {
	for high := at.Revision - 1; (after > 0 || run > 0) && low.revision < high; {
		middle := low.revision + (high-low.revision)/2
		switch c, err := r.next(ctx, at.Family.Ref, middle); {
		case err != nil || c.Revision == 0:
			return place{}, err
		case c.Seq <= after, c.Runs != 0 && c.Runs < run: // Commits of earlier releases count no runs.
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
func (r Reader) RunEnd(ctx context.Context, at State, run string, number uint64) (contracts.Event, error) {
	from, err := r.seek(ctx, at, 0, number)
	if err != nil {
		return contracts.Event{}, err
	}
	for c, err := range r.Commits(ctx, at.Family.Ref, from.seq, from.revision) {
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

// Scan is Events for a reader that wants very many. It has the server push the commits,
// which takes longer to begin and is about ten times as fast.
func (r Reader) Scan(ctx context.Context, at State, after uint64) iter.Seq2[contracts.Event, error] {
	return func(yield func(contracts.Event, error) bool) {
		for c := range r.pushed(ctx, at, after) {
			if c.follows() > after {
				break
			}
			if !c.yieldEvents(at, after, yield) {
				return
			}
			after = max(after, c.Seq)
		}
		// Whatever has ended the push, the slow way gets past it or says what is wrong.
		r.Events(ctx, at, after)(yield)
	}
}

// pushed yields the commits from the one with event after+1, until anything goes wrong.
func (r Reader) pushed(ctx context.Context, at State, after uint64) iter.Seq[Record] {
	const ahead = 4 << 20
	return func(yield func(Record) bool) {
		if after >= at.Family.Seq {
			return
		}
		from, err := r.seek(ctx, at, after, 0)
		if err != nil {
			return
		}
		family := jetstream.ConsumerConfig{FilterSubject: contracts.EventsSubject(at.Family.Ref)}
		consumer, remove, err := r.bus.Temporary(ctx, contracts.StreamEvents, from.revision, family)
		if err != nil {
			return
		}
		defer remove()
		commits, err := consumer.Messages(jetstream.PullMaxBytes(ahead))
		if err != nil {
			return
		}
		defer commits.Stop()
		for ctx.Err() == nil {
			commit, err := commits.Next(jetstream.NextMaxWait(times.Exchange))
			if err != nil {
				return
			}
			if record, err := Decode(commit.Data()); err != nil || !yield(record) {
				return
			}
		}
	}
}

// Outcome answers a query about the family at a state. The state knows only its latest messages,
// so for any other the journal is replayed, for as long as a client waits for an answer.
func (j *Journal) Outcome(ctx context.Context, at State, q contracts.OutcomeQuery) (contracts.Outcome, error) {
	if outcome, known := at.Family.Outcome(q); known {
		return outcome, nil
	}
	if !j.replays.TryAcquire(1) {
		return contracts.Outcome{}, contracts.Refuse(contracts.CodeBusy,
			"too many old outcomes are being looked up: ask again in a few seconds")
	}
	defer j.replays.Release(1)
	f, deadline := thread.Replay(at.Family.Ref, q), time.Now().Add(times.Exchange)
	for c, err := range j.Commits(ctx, f.Ref, 0, 0) {
		if err == nil {
			c.without(at.Family.Redacted)
			f, err = c.ApplyTo(f)
		}
		if err != nil {
			return contracts.Outcome{}, err
		}
		outcome, known := f.Outcome(q)
		switch isLast := f.Seq >= at.Family.Seq; {
		case known && (isLast || outcome.QuietSeq != 0 && (q.Message != "" || f.Seq >= q.At)):
			outcome.Seq = max(f.Seq, at.Family.Seq)
			return outcome, nil
		case isLast:
			return outcome, contracts.Refuse(contracts.CodeNotFound,
				"thread %s has had no message %q: give the id that its receipt has",
				f.Ref.Thread, contracts.Abridge(q.Message, contracts.MaxLabel))
		case time.Now().After(deadline):
			return outcome, contracts.Refuse(contracts.CodeTooLarge,
				"that is not among the latest outcomes of thread %s, whose journal is too long to replay: read its events",
				f.Ref.Thread)
		}
	}
	return contracts.Outcome{}, ErrBehind
}
