package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
)

const readingBuckets = jetstream.DefaultAPIPrefix + "STREAM.MSG.GET.KV_"

// Node is a node that has joined at some time.
type Node struct {
	contracts.Node
	Alive bool `json:"alive"`
}

// Nodes lists the deployment's nodes by name. They belong to no project.
func (c *Client) Nodes(ctx context.Context) (_ []Node, err error) {
	ctx, explain := c.refusals.guard(ctx, readingBuckets)
	defer explain(&err)
	byName := map[string]Node{}
	for _, bucket := range []string{contracts.BucketRoster, contracts.BucketNodes} {
		listed, err := c.nodesIn(bucket).List(ctx, "*")
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			return nil, fmt.Errorf("%w: no Belay service has run against this server", ErrUnavailable)
		}
		if err != nil {
			return nil, err
		}
		for _, n := range listed {
			byName[n.Name] = Node{n, bucket == contracts.BucketNodes}
		}
	}
	drains, err := c.drains().List(ctx, "*")
	if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, err
	}
	nodes := make([]Node, 0, len(byName))
	for _, n := range byName {
		asked := func(d contracts.Drain) bool { return d.Node == n.Name && !d.Shutdown }
		n.Draining = n.Draining || slices.ContainsFunc(drains, asked)
		nodes = append(nodes, n)
	}
	slices.SortFunc(nodes, func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })
	return nodes, nil
}

// Drain has a node take no new threads, and its own go on elsewhere from their next
// run. That lasts until Undrain, through restarts.
func (c *Client) Drain(ctx context.Context, name string) error {
	node, err := c.node(ctx, name)
	if err != nil {
		return err
	}
	return c.drains().Set(ctx, name, 0, &contracts.Drain{Node: name, Pool: node.Pool, From: time.Now().UTC()})
}

// Undrain ends a node's drain, if it has one.
func (c *Client) Undrain(ctx context.Context, name string) error {
	if _, err := c.node(ctx, name); err != nil {
		return err
	}
	return c.drains().Set(ctx, name, 0, nil)
}

func (c *Client) nodesIn(bucket string) bus.Bucket[contracts.Node] {
	return bus.NewBucket[contracts.Node](bus.Over(c.js), bucket)
}

func (c *Client) drains() bus.Bucket[contracts.Drain] {
	return bus.NewBucket[contracts.Drain](bus.Over(c.js), contracts.BucketDrains)
}

func (c *Client) node(ctx context.Context, name string) (_ *contracts.Node, err error) {
	ctx, explain := c.refusals.guard(ctx, readingBuckets)
	defer explain(&err)
	if no := contracts.CheckName("node", name); no != nil {
		return nil, no
	}
	node, err := c.nodesIn(contracts.BucketRoster).Get(ctx, name)
	if node == nil && err == nil { // Its entry may be damaged, and it writes that only when it joins.
		node, err = c.nodesIn(contracts.BucketNodes).Get(ctx, name)
	}
	if node == nil && err == nil {
		return nil, contracts.Refuse(contracts.CodeNotFound,
			"no node named %s has joined: list the nodes to find its name", name)
	}
	return node, err
}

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
		stands := entry.Operation() == jetstream.KeyValuePut && contracts.Unmarshal(entry.Value(), &lease) == nil
		if stands && lease.Node == node {
			held[entry.Key()] = true
		} else {
			delete(held, entry.Key())
		}
	}
	return 0, errors.Join(errors.New("the leases were not all read"), ctx.Err())
}
