package local

import (
	"context"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/wire"
)

// AwaitTidy waits until a node has done a family's work item of that name, or with * all of them. No event
// tells that a folder is removed, and a deployment that is OnDemand ends with its visitor.
//
// An item follows its commit, so to have seen the event does not prove that the item is there. The
// receipt of a command does: it comes after the effects of all that the family has committed.
func AwaitTidy(ctx context.Context, b *bus.Bus, ref contracts.Ref, node, item string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return b.AwaitNone(ctx, contracts.StreamRuns, wire.NodeWork(node)+"."+ref.String()+"."+item)
}
