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
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
)

// world is this replica's one view of what is outside the journals: the nodes, their drains
// and the room in the store. It only observes. What follows is for [thread.World] to say.
type world struct {
	bus       *bus.Bus
	store     *bus.Gauge
	retention thread.Retention
	nodeTTL   time.Duration
	// resident is the node of this very process, under `belay up`. It is nil in a fleet.
	resident   *service.Resident
	heartbeats bus.Bucket[contracts.Node]
	// contact stalls while the heartbeats cannot be read, and recovers once the nodes have had
	// time to reconnect, renew them and report.
	contact *stallDetector

	// The drains and the live nodes' pools are followed, so that no input waits for a read of
	// them. A view that lags costs a run on a drained node, or a move that was not needed.
	mu      sync.Mutex
	drains  map[string]contracts.Drain
	pools   map[string]string
	inForce thread.Drained
}

func newWorld(env service.Env) *world {
	b, ttl := env.Bus, env.Config.Execution.NodeTTL
	return &world{
		bus: b, retention: thread.Retention(env.Config.Retention), nodeTTL: ttl, resident: env.Resident,
		store:      bus.NewGauge(b, env.StoreLimits(bus.NewCeiling(b).Find)),
		heartbeats: bus.NewBucket[contracts.Node](b, contracts.BucketNodes).Reaping(),
		contact:    newStallDetector(time.Now().Add(times.HearAfterStart), times.HearAfterOutage),
		drains:     map[string]contracts.Drain{}, pools: map[string]string{},
	}
}

// now returns what is known without a read.
func (w *world) now() thread.World {
	now := time.Now()
	seen := thread.World{Now: now, OutOfTouch: !w.contact.steady(now), Retention: w.retention}
	switch usage := w.store.Usage(); {
	case usage.Past(bus.ReserveMark):
		seen.Store = thread.Store{Fill: thread.Full, Refusal: usage.Refusal()}
	case usage.Past(bus.WorkMark):
		seen.Store = thread.Store{Fill: thread.NearlyFull, Refusal: usage.Refusal()}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	seen.Drained = w.inForce
	return seen
}

func (w *world) drainsAny(nodes []string) bool {
	drained := w.now().Drained.Nodes
	return slices.ContainsFunc(nodes, func(node string) bool { return slices.Contains(drained, node) })
}

// withNodes is now, with the heartbeats of some nodes as the store's leader has them.
func (w *world) withNodes(ctx context.Context, names []string) (thread.World, error) {
	inTouch, nodes := w.contact.steady(time.Now()), thread.Liveness{}
	for _, name := range names {
		if err := w.readHeartbeat(ctx, name, nodes); err != nil {
			return thread.World{}, err
		}
	}
	seen := w.now()
	seen.Nodes, seen.OutOfTouch = nodes, seen.OutOfTouch || !inTouch
	return seen, nil
}

// poll is withNodes for the sweep, whose steady reading is what keeps this replica in touch.
// It leaves out a node that cannot be read, and reviews the drains.
func (w *world) poll(ctx context.Context, names []string) thread.World {
	nodes := thread.Liveness{}
	for _, name := range names {
		if w.readHeartbeat(ctx, name, nodes) == nil {
			w.contact.mark(time.Now())
		}
	}
	if len(names) == 0 { // There is nothing to miss.
		w.contact.mark(time.Now())
	}
	seen := w.now()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.inForce = seen.DrainsInForce(w.drains, w.pools)
	seen.Nodes, seen.Drained = nodes, w.inForce
	return seen
}

func (w *world) readHeartbeat(ctx context.Context, name string, into thread.Liveness) error {
	if incarnation := w.resident.Incarnation(name); incarnation != "" {
		into[name] = incarnation
		return nil
	}
	switch node, err := w.heartbeats.IfDamaged(perhapsAlive(w.nodeTTL)).Get(ctx, name); {
	case err != nil:
		return err
	case node == nil:
		into[name] = ""
	case node.Incarnation != unknownLife:
		into[name] = node.Incarnation
	}
	return nil
}

// liveNodes lists those with a heartbeat.
func (w *world) liveNodes(ctx context.Context) ([]contracts.Node, error) {
	return w.heartbeats.IfDamaged(perhapsAlive(w.nodeTTL)).List(ctx, "*")
}

// unknownLife is the incarnation of a node that may be alive, or not.
const unknownLife = "?"

// perhapsAlive stands in for a damaged heartbeat. The node's agents may live for its time
// to live, and a node that lives has replaced the value long before that.
func perhapsAlive(ttl time.Duration) func(written time.Time) contracts.Node {
	return func(written time.Time) contracts.Node {
		if time.Since(written) < ttl {
			return contracts.Node{Incarnation: unknownLife}
		}
		return contracts.Node{}
	}
}

// follow keeps the drains and pools up to date. It also opens the nodes' queues, since it is
// what sees a node join.
func (w *world) follow(ctx context.Context) error {
	const reread = 15 * time.Second
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error {
		drains := bus.NewBucket[contracts.Drain](w.bus, contracts.BucketDrains)
		return drains.WatchAndReread(ctx, ">", reread, func(name string, drain *contracts.Drain) {
			w.mu.Lock()
			defer w.mu.Unlock()
			delete(w.drains, name)
			if drain != nil {
				w.drains[name] = *drain
			}
		})
	})
	g.Go(func() error {
		queues := openings{}
		return w.heartbeats.WatchAndReread(ctx, ">", reread, func(name string, node *contracts.Node) {
			queues.keepOpen(ctx, w.bus, w.nodeTTL, name, node)
			w.mu.Lock()
			defer w.mu.Unlock()
			delete(w.pools, name)
			if node != nil {
				w.pools[name] = node.Pool
			}
		})
	})
	return g.Wait()
}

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
	return errors.Join(open(wire.PoolConsumer(pool), wire.PoolWork(pool)),
		open(wire.NodeConsumer(node), wire.NodeWork(node)))
}
