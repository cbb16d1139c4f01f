package journal

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/bus"
	"github.com/belay-run/belay/pkg/thread"
)

// snapshotEvery bounds the commits that loading a family has to read.
const snapshotEvery = 256

// partBytes is how much of a state fits in one message, once it is in base64.
const partBytes = 512 << 10

// snapshot is a stored State. The receipts up to it are in the index.
type snapshot struct {
	Version  int    `json:"version"`
	Revision uint64 `json:"revision"`
	// Family is MessagePack, so that a snapshot of another version is never
	// decoded into the wrong shape.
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
	if family := new(thread.Family); contracts.Unmarshal(s.Family, family) == nil {
		e.State, e.indexed, e.fresh = State{family, s.Revision}, true, s.Fresh
	}
	return nil
}

// snapshotIfDue writes a snapshot beside the decisions that follow. One that
// fails costs nothing but a slower load until the next. There is one at a time,
// or under a flood each would copy and write all that those before it have not.
func (j *Journal) snapshotIfDue(ctx context.Context, e *entry) {
	if e.sinceSnapshot < snapshotEvery || e.snapshotting {
		return
	}
	e.sinceSnapshot, e.snapshotting = 0, true
	state, receipts := e.State, maps.Clone(e.recent)
	j.background.Go(func() {
		if err := j.snapshot(ctx, e, state, receipts); err != nil && ctx.Err() == nil && !errors.Is(err, bus.ErrSuperseded) {
			j.log.Warn("no snapshot was written", "thread", state.Family.Ref, "error", err)
		}
		e.Lock()
		deleted := e.Family.Deleted
		e.snapshotting, e.indexed = false, e.indexed && !deleted
		e.Unlock()
		// The erasure may have come before these writes.
		if deleted {
			if err := j.Erase(ctx, state.Family.Ref); err != nil {
				j.log.Warn("a deleted thread's snapshot may be left", "thread", state.Family.Ref, "error", err)
			}
		}
	})
}

func (j *Journal) snapshot(ctx context.Context, e *entry, state State, receipts map[string]answer) error {
	ref := state.Family.Ref
	fresh, err := j.index(ctx, e, ref, receipts)
	if err != nil {
		return err
	}
	family, err := contracts.MessagePack.Marshal(state.Family)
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
