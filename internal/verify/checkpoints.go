package verify

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/checkpoint"
)

// readBack reads each workspace's latest checkpoint from the store. Those of a folder
// that the sender named stay on its node, and are left out.
func (f *family) readBack(ctx context.Context, js jetstream.JetStream) error {
	for _, w := range f.workspaces() {
		if w.named {
			continue
		}
		if err := f.readLatest(ctx, blob.Checkpoints{JS: js, Ref: f.ref}.Open, w); err != nil {
			return err
		}
	}
	return nil
}

// readLatest reports a checkpoint that fails twice and is still the latest. One failure
// proves nothing: the thread may have been deleted, or be saved afresh, meanwhile.
func (f *family) readLatest(ctx context.Context, open checkpoint.Source, w *workspace) error {
	const tries = 4
	var failed contracts.Checkpoint
	for range tries {
		read := w.checkpoint
		damage := checkpoint.Check(ctx, open, read)
		if damage == nil || ctx.Err() != nil || bus.IsUnanswered(damage) {
			return damage
		}
		if err := f.catchUp(ctx); err != nil || f.deleted {
			return err
		}
		if read == w.checkpoint && read == failed {
			f.violate(Violation{workNeverLost, f.ref, f.seq, f.describeDamage(w, damage)})
			break
		}
		failed = read
	}
	return nil
}

func (f *family) describeDamage(w *workspace, damage error) string {
	whose := "the latest checkpoint"
	if owner := w.threads[0].name; owner != "" {
		whose += " of " + owner
	}
	remedy := "no node has the folder, so restore a backup, or go back to an earlier run with `belay rewind` or `belay fork`"
	if node := w.node(); node != "" {
		remedy = fmt.Sprintf("`belay save %s --project %s` stores it again from node %s", f.ref.Thread, f.ref.Project, node)
	}
	return fmt.Sprintf("%s is damaged or missing (%v): %s", whose, damage, remedy)
}
