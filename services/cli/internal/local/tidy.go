package local

import (
	"context"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/bus"
	"github.com/belay-run/belay/pkg/wire"
)

// AwaitTidy waits until a node has done a family's work item of that name, or with * all of them. No event
// tells that a folder is removed, and a deployment that is OnDemand ends with its visitor.
func AwaitTidy(ctx context.Context, b *bus.Bus, ref contracts.Ref, node, item string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	// Input leaves the inbox only after the work that it causes is in the queue, so the order counts.
	if err := b.AwaitNone(ctx, contracts.StreamInbox, "belay.inbox.*.*."+ref.String()+".*"); err != nil {
		return err
	}
	return b.AwaitNone(ctx, contracts.StreamRuns, wire.NodeWork(node)+"."+ref.String()+"."+item)
}
