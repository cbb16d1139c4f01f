package journal

import (
	"cmp"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/thread"
)

// snapshotEvery bounds the commits that loading a family has to read.
const snapshotEvery = 256

// partBytes is how much of a state fits in one message, once it is in base64.
const partBytes = 512 << 10

// sealedSince is the first version of the state whose snapshots are sealed.
const sealedSince = 11

// indexes are the two buckets that spare a load the reading of a whole journal: each family's
// latest snapshot, and the receipts from before it. Both follow from the journal.
type indexes struct {
	commits   Reader
	snapshots bus.Bucket[snapshot]
	receipts  bus.Bucket[answer]
}

// drop removes all that they have of a family. It need not shred, as neither has
// a text that can be read without the journal.
func (x indexes) drop(ctx context.Context, ref contracts.Ref) error {
	return errors.Join(
		x.snapshots.Purge(ctx, ref.String()),
		x.snapshots.Purge(ctx, ref.String()+".*"),
		x.receipts.Forget(ctx, ref.String()+".*"),
	)
}

// snapshot is a stored State. The receipts up to it are in the index.
//
// A bucket's files keep the values that were overwritten, and nothing can erase those. So
// a snapshot is sealed with the key in its last commit, and is of no use once that is gone.
type snapshot struct {
	Version  int    `json:"version"`
	Revision uint64 `json:"revision"`
	// Family is MessagePack, sealed.
	Family []byte `json:"family"`
	// More is the number of further parts that Family is continued in.
	More int `json:"more,omitempty"`
	// Fresh is the entry's. Only the first part has it.
	Fresh []string `json:"fresh,omitempty"`
}

func partKey(ref contracts.Ref, n int) string {
	if n == 0 {
		return ref.String()
	}
	return ref.String() + "." + strconv.Itoa(n)
}

// restore starts an entry from its snapshot, if there is one that it can use.
func (x indexes) restore(ctx context.Context, e *entry) error {
	s, err := x.snapshots.Get(ctx, e.Family.Ref.String())
	if s == nil || s.Version != thread.StateVersion {
		return err
	}
	for n := 1; n <= s.More; n++ {
		part, err := x.snapshots.Get(ctx, partKey(e.Family.Ref, n))
		if part == nil || part.Revision != s.Revision || part.Version != s.Version {
			return err // A later snapshot is half written.
		}
		s.Family = append(s.Family, part.Family...)
	}
	stored, err := x.commits.bus.Next(ctx, contracts.StreamEvents, contracts.EventsSubject(e.Family.Ref), s.Revision-1)
	if stored == nil || stored.Sequence != s.Revision {
		return err
	}
	if family, err := unseal(s.Family, stored.Data); err == nil && len(family.Redacted) >= len(e.redacted) {
		e.State, e.indexed, e.fresh = State{family, s.Revision}, true, s.Fresh
	}
	return nil
}

func sealer(key []byte) (cipher.AEAD, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

func seal(f *thread.Family, key []byte) ([]byte, error) {
	plain, err := contracts.MessagePack.Marshal(f)
	if err != nil {
		return nil, err
	}
	aead, err := sealer(key)
	if err != nil {
		return nil, err
	}
	return aead.Seal(nil, nil, plain, nil), nil
}

func unseal(sealed, commit []byte) (*thread.Family, error) {
	r, err := Decode(commit)
	if err != nil {
		return nil, err
	}
	aead, err := sealer(r.Key)
	if err != nil {
		return nil, err
	}
	plain, err := aead.Open(nil, nil, sealed, nil)
	if err != nil {
		return nil, err
	}
	family := new(thread.Family)
	return family, contracts.Unmarshal(plain, family)
}

// DropUnsealed empties the snapshots' bucket, and so removes its files, if its oldest
// value is not sealed. It must come before this release writes any snapshot.
func (x indexes) DropUnsealed(ctx context.Context) error {
	sealed := errors.New("the oldest is sealed")
	err := x.snapshots.Each(ctx, ">", func(_ string, oldest *snapshot) error {
		if oldest.Version >= sealedSince {
			return sealed
		}
		return x.commits.bus.Purge(ctx, "KV_"+bus.BucketSnapshots, "")
	})
	if errors.Is(err, sealed) {
		return nil
	}
	return err
}

// save stores the receipts, and then the snapshot that relies on them.
func (x indexes) save(ctx context.Context, e *entry, state State, key []byte, receipts map[string]answer) error {
	ref := state.Family.Ref
	fresh, err := x.moveReceipts(ctx, e, ref, receipts)
	if err != nil {
		return err
	}
	family, err := seal(state.Family, key)
	if err != nil {
		return err
	}
	// The first part leads to the others, so it is written last.
	parts := slices.Collect(slices.Chunk(family, partBytes))
	for n, part := range slices.Backward(parts) {
		s := &snapshot{Version: thread.StateVersion, Revision: state.Revision, Family: part, More: len(parts) - 1 - n}
		if n == 0 {
			s.Fresh = fresh
		}
		if err := x.snapshots.Set(ctx, partKey(ref, n), state.Revision, s); err != nil {
			return err
		}
	}
	return nil
}

// SnapshotAt returns the stream sequence of the commit that a family's snapshot was taken at, or 0.
func (x indexes) SnapshotAt(ctx context.Context, ref contracts.Ref) (uint64, error) {
	s, err := x.snapshots.Get(ctx, ref.String())
	if s == nil {
		return 0, err
	}
	return s.Revision, nil
}

// freshIDs is how many of the ids that were indexed last are remembered. A server
// that does not yet know that it has lost the lead answers reads without them.
const freshIDs = 512

// ErrBehind means that a read has ended before a commit that is known to exist.
var ErrBehind = errors.New("the server that answered is behind")

// answer is what a command id was told, and what it had asked.
type answer struct {
	Fingerprint string            `json:"fingerprint"`
	Receipt     contracts.Receipt `json:"receipt"`
}

func receiptKey(ref contracts.Ref, id string) string { return ref.String() + "." + digest(id) }

// repeat returns the receipt for a command whose id has been used, or nil.
func (x indexes) repeat(
	ctx context.Context, e *entry, c thread.Command, fingerprint string,
) (*contracts.Receipt, error) {
	id := c.ID
	if _, recent := e.recent[id]; c.NewID && !recent {
		return nil, nil
	}
	switch first, err := x.answerTo(ctx, e, id); {
	case first == nil:
		return nil, err
	case first.Fingerprint == fingerprint:
		return &first.Receipt, nil
	default:
		no := contracts.Refuse(contracts.CodeIDConflict, "id %q was used for another command: give this one a new id", id)
		conflict := no.Receipt(id)
		conflict.Seq = first.Receipt.Seq
		return &conflict, nil
	}
}

func (x indexes) answerTo(ctx context.Context, e *entry, id string) (*answer, error) {
	if first, found := e.recent[id]; found {
		return &first, nil
	}
	if !e.indexed {
		return nil, nil
	}
	// Until it is full, the list of fresh ids is the whole index.
	fresh := slices.Contains(e.fresh, digest(id))
	if !fresh && len(e.fresh) < freshIDs {
		return nil, nil
	}
	damaged := false
	first, err := x.receipts.IfDamaged(func(time.Time) answer {
		damaged = true
		return answer{}
	}).Get(ctx, receiptKey(e.Family.Ref, id))
	if damaged {
		if first, err = x.search(ctx, e.Family.Ref, id); errors.Is(err, ErrBehind) && !fresh {
			return nil, nil // Even a server that is behind would have an id that old.
		}
		return first, err
	}
	if first == nil && err == nil && fresh {
		return x.search(ctx, e.Family.Ref, id)
	}
	if first == nil || first.Receipt.Status != contracts.Refused {
		return first, err
	}
	// A detail may quote the command, and the index cannot be erased. So only the journal has it.
	for event, err := range x.commits.Events(ctx, e.State, first.Receipt.Seq-1) {
		if err != nil {
			return nil, err
		}
		if refused, ok := event.Data.(*contracts.CommandRefused); ok {
			first.Receipt.Detail = refused.Detail
		}
		break
	}
	return first, nil
}

// search reads the whole journal for an id that is known to be in it.
func (x indexes) search(ctx context.Context, ref contracts.Ref, id string) (*answer, error) {
	for c, err := range x.commits.Commits(ctx, ref, 0, 0) {
		if err != nil {
			return nil, err
		}
		if c.ID == id && c.Receipt != nil {
			return &answer{Fingerprint: c.Fingerprint, Receipt: *c.Receipt}, nil
		}
	}
	return nil, ErrBehind
}

// moveReceipts takes receipts from an entry into the index, and returns its fresh ids.
func (x indexes) moveReceipts(
	ctx context.Context, e *entry, ref contracts.Ref, receipts map[string]answer,
) (fresh []string, err error) {
	bySeq := func(a, b string) int { return cmp.Compare(receipts[a].Receipt.Seq, receipts[b].Receipt.Seq) }
	for _, id := range slices.SortedFunc(maps.Keys(receipts), bySeq) {
		indexed := receipts[id]
		indexed.Receipt.Detail = ""
		if err := x.receipts.Set(ctx, receiptKey(ref, id), 0, &indexed); err != nil {
			return nil, err
		}
		fresh = append(fresh, digest(id))
	}
	e.Lock()
	defer e.Unlock()
	fresh = slices.Concat(e.fresh, fresh)
	e.indexed, e.fresh = true, fresh[max(0, len(fresh)-freshIDs):]
	maps.DeleteFunc(e.recent, func(id string, _ answer) bool { _, done := receipts[id]; return done })
	return e.fresh, nil
}
