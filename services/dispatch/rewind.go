package dispatch

import (
	"context"
	"errors"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/wire"
)

// readBackTime bounds the reading of a rewind's target, for which the family's other input waits.
const readBackTime = 15 * time.Second

// prepareRewind finds where a rewind leads, and reads that checkpoint back. Its error
// is a refusal unless it is worth trying again.
func (d *dispatcher) prepareRewind(ctx context.Context, ref contracts.Ref, c *contracts.Rewind) (*contracts.RewindPoint, error) {
	state, err := d.existing(ctx, ref)
	if err != nil {
		return nil, err
	}
	if no := state.Family.MayRewind(); no != nil {
		return nil, no
	}
	if store := d.store.Usage(); !hasRoom(c.Verb(), store) {
		return nil, store.Refusal()
	}
	target, err := d.rewindTarget(ctx, state, c)
	if err != nil {
		return nil, err
	}
	if no := d.readBack(ctx, state.Family, target); no != nil {
		return nil, no
	}
	return &target, nil
}

func (d *dispatcher) rewindTarget(ctx context.Context, state journal.State, c *contracts.Rewind) (target contracts.RewindPoint, err error) {
	var no *contracts.Refusal
	if c.Undo {
		target, no = state.Family.Undoing(c.Rewind)
	} else {
		end, err := d.runEnd(ctx, state, c.Run)
		if err != nil {
			return target, err
		}
		target, no = state.Family.RewindTo(thread.PointOf(end))
	}
	if no != nil {
		return target, no
	}
	return target, nil
}

// readBack refuses a target that cannot be read in full. It never tries again, as one
// damaged object or silent node would then keep a Stop from the thread.
func (d *dispatcher) readBack(ctx context.Context, f *thread.Family, target contracts.RewindPoint) *contracts.Refusal {
	ctx, cancel := context.WithTimeout(ctx, readBackTime)
	defer cancel()
	err := checkpoint.Check(ctx, d.checkpoints(f), target.Checkpoint)
	if err == nil {
		return nil
	}
	no, refused := errors.AsType[*contracts.Refusal](err)
	switch cause := contracts.Abridge(err.Error(), contracts.MaxReason); {
	case refused && no.Code == contracts.CodeBusy:
		return no
	case ctx.Err() != nil || bus.IsUnanswered(err):
		return contracts.Refuse(contracts.CodeBusy, "the checkpoint to go back to could not be read in time (%s): send the rewind again, with a new id", cause)
	default:
		return contracts.Refuse(contracts.CodeDamaged, "the checkpoint to go back to is damaged or missing (%s): choose another run, or restore a backup", cause)
	}
}

// checkpoints reads those of the root's workspace, from the store or from its node.
func (d *dispatcher) checkpoints(f *thread.Family) checkpoint.Source {
	changes, _ := f.Changes("") // There is always a root.
	if changes.Node == "" {
		return blob.Checkpoints{JS: d.bus.JS, Ref: f.Ref}.Open
	}
	return checkpoint.InParts(func(ctx context.Context, query contracts.PartQuery) (contracts.Part, error) {
		return d.readPart(ctx, changes.Node, wire.PartRequest{Ref: f.Ref, PartQuery: query})
	})
}
