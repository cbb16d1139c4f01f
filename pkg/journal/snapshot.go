package journal

import (
	"context"
	"errors"
	"maps"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/bus"
	"github.com/belay-run/belay/pkg/thread"
)

// snapshotEvery bounds the commits that loading a family has to read.
const snapshotEvery = 256

// snapshot is a stored State. The receipts up to it are in the index.
type snapshot struct {
	Version  int    `json:"version"`
	Revision uint64 `json:"revision"`
	// Family is MessagePack, so that a snapshot of another version is never
	// decoded into the wrong shape.
	Family []byte `json:"family"`
}

func receiptKey(ref contracts.Ref, id string) string { return ref.String() + "." + digest(id) }

// restore starts an entry from its snapshot, if there is one that it can use.
func (j *Journal) restore(ctx context.Context, e *entry) error {
	s, err := j.snapshots.Get(ctx, e.Family.Ref.String())
	if s == nil || s.Version != thread.StateVersion {
		return err
	}
	if family := new(thread.Family); contracts.Unmarshal(s.Family, family) == nil {
		e.State, e.indexed = State{family, s.Revision}, true
	}
	return nil
}

// snapshotIfDue writes a snapshot beside the decisions that follow. One that
// fails costs nothing but a slower load until the next.
func (j *Journal) snapshotIfDue(ctx context.Context, e *entry) {
	if e.sinceSnapshot < snapshotEvery {
		return
	}
	e.sinceSnapshot = 0
	state, receipts := e.State, maps.Clone(e.recent)
	j.background.Go(func() {
		if err := j.snapshot(ctx, e, state, receipts); err != nil && ctx.Err() == nil && !errors.Is(err, bus.ErrSuperseded) {
			j.log.Warn("no snapshot was written", "thread", state.Family.Ref, "error", err)
		}
	})
}

func (j *Journal) snapshot(ctx context.Context, e *entry, state State, receipts map[string]answer) error {
	ref := state.Family.Ref
	for id, a := range receipts {
		if err := j.receipts.Set(ctx, receiptKey(ref, id), 0, &a); err != nil {
			return err
		}
	}
	e.Lock()
	e.indexed = true
	maps.DeleteFunc(e.recent, func(id string, _ answer) bool { _, done := receipts[id]; return done })
	e.Unlock()

	family, err := contracts.MessagePack.Marshal(state.Family)
	if err != nil {
		return err
	}
	return j.snapshots.Set(ctx, ref.String(), state.Revision, &snapshot{Version: thread.StateVersion, Revision: state.Revision, Family: family})
}
