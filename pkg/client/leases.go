package client

import (
	"context"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/bus"
)

// Environments counts those on a node, of all projects. It goes by the leases,
// since the count in the node's record is as old as its last heartbeat.
func (c *Client) Environments(ctx context.Context, node string) (count int, err error) {
	leases, err := bus.NewBucket[contracts.Lease](bus.Over(c.js), contracts.BucketLeases).List(ctx, ">")
	for _, lease := range leases {
		if lease.Node == node {
			count++
		}
	}
	return count, err
}
