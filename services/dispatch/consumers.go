package dispatch

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
)

// openings says when each live node's queues were last opened.
type openings map[string]opening

type opening struct {
	incarnation string
	at          time.Time
}

// keepOpen takes each heartbeat of a node, and nil when it is gone. The next heartbeat
// makes up for a failure, and the first after an interval for a deleted consumer.
func (o openings) keepOpen(ctx context.Context, b *bus.Bus, interval time.Duration, name string, node *contracts.Node) {
	switch last := o[name]; {
	case node == nil:
		delete(o, name)
	case last.incarnation == node.Incarnation && time.Since(last.at) < interval:
	case openQueues(ctx, b, name, node.Pool) == nil:
		o[name] = opening{node.Incarnation, time.Now()}
	}
}

// openQueues makes the consumers that a node takes its work from. A node may not: a
// consumer can be made to deliver to any subject.
func openQueues(ctx context.Context, b *bus.Bus, node, pool string) error {
	if no := cmp.Or(contracts.CheckName("node", node), contracts.CheckName("pool", pool)); no != nil {
		return no
	}
	open := func(name, prefix string) error {
		ctx, cancel := context.WithTimeout(ctx, times.Exchange/2)
		defer cancel()
		_, err := b.Consumer(ctx, contracts.StreamRuns, jetstream.ConsumerConfig{
			Durable: name, FilterSubject: prefix + ".>", AckWait: times.WorkAckWait,
			MaxAckPending: -1, // Each run in progress is an unacked item.
		})
		return err
	}
	return errors.Join(open(wire.PoolConsumer(pool), wire.PoolWork(pool)), open(wire.NodeConsumer(node), wire.NodeWork(node)))
}
