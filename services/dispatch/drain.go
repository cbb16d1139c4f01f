package dispatch

import (
	"context"
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/wire"
)

// handBack gives a drained node an item for each run that it has claimed. A copy of
// a claim that it had given up may have been granted since, and the run's own item
// is then back in the pool, from which that node takes nothing.
func (d *dispatcher) handBack(ctx context.Context, seats []thread.SeatEffects, revision uint64) error {
	for _, seat := range seats {
		if o := seat.Orders; o.Claimed && slices.Contains(d.fleet.drained().Nodes, o.Node) {
			work := wire.Work{Seat: o.Seat, Run: o.Run, Node: o.Node, Revision: revision}
			if err := d.bus.Issue(ctx, work.Subject(), work); err != nil {
				return err
			}
		}
	}
	return nil
}

// tickWaiting sends a tick to each family with a run that waits for a node.
func (d *dispatcher) tickWaiting(ctx context.Context, node string) error {
	for after := uint64(0); ; {
		stored, err := d.bus.Next(ctx, contracts.StreamRuns, wire.NodeWork(node)+".>", after)
		if stored == nil || err != nil {
			return err
		}
		after = stored.Sequence
		if work := new(wire.Work); contracts.Unmarshal(stored.Data, work) == nil && work.Run != "" {
			d.tick(ctx, work.Ref, wire.Sweep)
		}
	}
}
