package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
)

// Node is a node that has joined at some time.
type Node struct {
	contracts.Node
	Alive bool `json:"alive"`
}

// Nodes lists the deployment's nodes by name. They belong to no project.
func (c *Client) Nodes(ctx context.Context) ([]Node, error) {
	byName := map[string]Node{}
	for _, bucket := range []string{contracts.BucketRoster, contracts.BucketNodes} {
		err := c.scan(ctx, bucket, func(n contracts.Node) { byName[n.Name] = Node{n, bucket == contracts.BucketNodes} })
		if errors.Is(err, jetstream.ErrBucketNotFound) {
			return nil, fmt.Errorf("%w: no Belay service has run against this server", ErrUnavailable)
		}
		if err != nil {
			return nil, err
		}
	}
	nodes := make([]Node, 0, len(byName))
	for _, n := range byName {
		nodes = append(nodes, n)
	}
	slices.SortFunc(nodes, func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })
	return nodes, nil
}

func (c *Client) scan(ctx context.Context, bucket string, see func(contracts.Node)) error {
	kv, err := c.js.KeyValue(ctx, bucket)
	if err != nil {
		return err
	}
	watcher, err := kv.WatchAll(ctx, jetstream.IgnoreDeletes())
	if err != nil {
		return err
	}
	defer func() { _ = watcher.Stop() }()
	for entry := range watcher.Updates() {
		if entry == nil { // It marks the end of the current values.
			return nil
		}
		var n contracts.Node
		if err := contracts.Unmarshal(entry.Value(), &n); err != nil {
			return err
		}
		see(n)
	}
	return ctx.Err()
}
