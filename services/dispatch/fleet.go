package dispatch

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/bus"
	"github.com/belay-run/belay/pkg/thread"
	"github.com/belay-run/belay/pkg/wire"
)

// fleet follows the drains, so that no input has to wait for a read of them. A
// view that lags costs a run on a drained node, or a move that was not needed.
type fleet struct {
	mu     sync.Mutex
	drains map[string]contracts.Drain
	// pools has the pool of each live node.
	pools map[string]string
	// drained is replaced, never changed.
	drained thread.Drained
}

func newFleet() *fleet {
	return &fleet{drains: map[string]contracts.Drain{}, pools: map[string]string{}}
}

func (f *fleet) follow(ctx context.Context, b *bus.Bus) error {
	const reread = 15 * time.Second
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error {
		return bus.NewBucket[contracts.Drain](b, contracts.BucketDrains).Mirror(ctx, ">", reread, func(name string, drain *contracts.Drain) {
			f.mu.Lock()
			defer f.mu.Unlock()
			if delete(f.drains, name); drain != nil {
				f.drains[name] = *drain
			}
		})
	})
	g.Go(func() error {
		opened := map[string]opening{}
		return bus.NewBucket[contracts.Node](b, contracts.BucketNodes).Mirror(ctx, ">", reread, func(name string, node *contracts.Node) {
			// The next heartbeat makes up for a failure, and a later one for a deleted consumer.
			switch last := opened[name]; {
			case node == nil:
				delete(opened, name)
			case last.incarnation == node.Incarnation && time.Since(last.at) < time.Minute:
			case openQueues(ctx, b, name, node.Pool) == nil:
				opened[name] = opening{node.Incarnation, time.Now()}
			}
			f.mu.Lock()
			defer f.mu.Unlock()
			if delete(f.pools, name); node != nil {
				f.pools[name] = node.Pool
			}
		})
	})
	return g.Wait()
}

type opening struct {
	incarnation string
	at          time.Time
}

// openQueues makes the consumers that a node takes its work from. A node may not: a
// consumer can be made to deliver to any subject.
func openQueues(ctx context.Context, b *bus.Bus, node, pool string) error {
	if no := cmp.Or(contracts.CheckName("node", node), contracts.CheckName("pool", pool)); no != nil {
		return no
	}
	open := func(name, prefix string) error {
		ctx, cancel := context.WithTimeout(ctx, bus.Timeout/2)
		defer cancel()
		_, err := b.Consumer(ctx, contracts.StreamRuns, jetstream.ConsumerConfig{
			Durable: name, FilterSubject: prefix + ".>", AckWait: wire.WorkAckWait,
			MaxAckPending: -1, // Each run in progress is an unacked item.
		})
		return err
	}
	return errors.Join(open(wire.PoolConsumer(pool), wire.PoolWork(pool)), open(wire.NodeConsumer(node), wire.NodeWork(node)))
}

// review finds the drains that are in force. A thread gives up its ignored files
// and its session by moving, so it does not while there is nowhere to go.
func (f *fleet) review(now time.Time) thread.Drained {
	f.mu.Lock()
	defer f.mu.Unlock()
	open := map[string]bool{}
	for name, pool := range f.pools {
		_, drained := f.drains[name]
		open[pool] = open[pool] || !drained
	}
	f.drained = nil
	for name, drain := range f.drains {
		if _, alive := f.pools[name]; open[drain.Pool] && !now.Before(drain.From) && (!alive || !drain.Shutdown) {
			f.drained = append(f.drained, name)
		}
	}
	slices.Sort(f.drained)
	return f.drained
}

func (f *fleet) current() thread.Drained {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.drained
}

// handBack gives a drained node an item for each run that it has claimed. A copy of
// a claim that it had given up may have been granted since, and the run's own item
// is then back in the pool, from which that node takes nothing.
func (d *dispatcher) handBack(ctx context.Context, seats []thread.Seat, revision uint64) error {
	for _, seat := range seats {
		if o := seat.Orders; o.Claimed && slices.Contains(d.fleet.current(), o.Node) {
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
			if err := d.tick(ctx, work.Ref); err != nil {
				return err
			}
		}
	}
}
