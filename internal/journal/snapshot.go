package journal

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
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
func (j *Journal) restore(ctx context.Context, e *entry) error {
	s, err := j.snapshots.Get(ctx, e.Family.Ref.String())
	if s == nil || s.Version != thread.StateVersion {
		return err
	}
	for n := 1; n <= s.More; n++ {
		part, err := j.snapshots.Get(ctx, partKey(e.Family.Ref, n))
		if part == nil || part.Revision != s.Revision || part.Version != s.Version {
			return err // A later snapshot is half written.
		}
		s.Family = append(s.Family, part.Family...)
	}
	stored, err := j.bus.Next(ctx, contracts.StreamEvents, contracts.EventsSubject(e.Family.Ref), s.Revision-1)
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
func (j *Journal) DropUnsealed(ctx context.Context) error {
	sealed := errors.New("the oldest is sealed")
	err := j.snapshots.Each(ctx, ">", func(_ string, oldest *snapshot) error {
		if oldest.Version >= sealedSince {
			return sealed
		}
		return j.bus.Purge(ctx, "KV_"+bus.BucketSnapshots, "")
	})
	if errors.Is(err, sealed) {
		return nil
	}
	return err
}

// snapshotIfDue writes a snapshot beside the decisions that follow. One that
// fails costs nothing but a slower load until the next. There is one at a time,
// or under a flood each would copy and write all that those before it have not.
func (j *Journal) snapshotIfDue(ctx context.Context, e *entry) {
	if e.sinceSnapshot < snapshotEvery || e.snapshotting || e.tainted || e.Family.Redacting != nil {
		return
	}
	last := Record{Key: make([]byte, 16)}
	last.leave(e.Family, time.Now())
	_, _ = rand.Read(last.Key) // It never fails.
	if j.commit(ctx, e, last, e.Family) != nil {
		return
	}
	e.sinceSnapshot, e.snapshotting = 0, true
	state, receipts := e.State, maps.Clone(e.recent)
	j.background.Go(func() {
		if err := j.snapshot(ctx, e, state, last.Key, receipts); err != nil && ctx.Err() == nil && !errors.Is(err, bus.ErrSuperseded) {
			j.log.Warn("no snapshot was written", "thread", state.Family.Ref, "error", err)
		}
		e.Lock()
		deleted := e.Family.Deleted
		e.snapshotting, e.indexed = false, e.indexed && !deleted
		e.Unlock()
		// The erasure may have come before these writes.
		if deleted {
			if err := j.dropIndexes(ctx, state.Family.Ref); err != nil {
				j.log.Warn("a deleted thread's snapshot may be left", "thread", state.Family.Ref, "error", err)
			}
		}
	})
}

func (j *Journal) snapshot(ctx context.Context, e *entry, state State, key []byte, receipts map[string]answer) error {
	ref := state.Family.Ref
	fresh, err := j.index(ctx, e, ref, receipts)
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
		if err := j.snapshots.Set(ctx, partKey(ref, n), state.Revision, s); err != nil {
			return err
		}
	}
	return nil
}
