package client

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
)

// Environments counts those on a node, of all projects. It goes by the leases,
// since the count in the node's record is as old as its last heartbeat.
func (c *Client) Environments(ctx context.Context, node string) (count int, err error) {
	bucket, err := c.js.KeyValue(ctx, contracts.BucketLeases)
	if err != nil {
		return 0, err
	}
	// Every thread that ever ran has a key there, which is too many for a request each.
	leases, err := bucket.WatchAll(ctx)
	if err != nil {
		return 0, err
	}
	defer func() { _ = leases.Stop() }() // The server drops an idle watcher by itself.
	held := map[string]bool{}
	for entry := range leases.Updates() {
		if entry == nil {
			return len(held), nil
		}
		var lease contracts.Lease
		if delete(held, entry.Key()); entry.Operation() == jetstream.KeyValuePut && contracts.Unmarshal(entry.Value(), &lease) == nil && lease.Node == node {
			held[entry.Key()] = true
		}
	}
	return 0, errors.Join(errors.New("the leases were not all read"), ctx.Err())
}
