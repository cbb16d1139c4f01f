package dispatch

import (
	"context"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/dispatch/internal/observe"
	"github.com/belay-run/belay/services/dispatch/internal/orphans"
	"github.com/belay-run/belay/services/dispatch/internal/queue"
	"github.com/belay-run/belay/services/dispatch/internal/replicas"
)

type dispatcher struct {
	bus     *bus.Bus
	log     *slog.Logger
	agents  map[string]config.Agent
	journal *journal.Journal
	group   *replicas.Group
	// queues has the input of this replica's families, and passing the commands for those of its peers.
	queues, passing queue.Set
	inbox           *inbox
	memos           memos
	slots           slots
	// fail ends this replica.
	fail func(error)
	loss *lossCheck
	// store says how full NATS is.
	store     *bus.Gauge
	fleet     *fleet
	retention thread.Retention
	observer  observe.Observer
	// awake is steady unless this process has just been frozen.
	awake *vigil
	// inTouch is steady once the nodes have had time to reconnect, renew their keys
	// and report, after a time in which this replica could not hear them. Until
	// then, their silence says nothing about them.
	inTouch *vigil
	// resident and sleeps are nil in a fleet.
	resident *service.Resident
	sleeps   *sleeps

	stops   bus.Bucket[contracts.StopMarker]
	leases  bus.Bucket[contracts.Lease]
	nodes   bus.Bucket[contracts.Node]
	roster  bus.Bucket[contracts.Node]
	grants  bus.Bucket[contracts.Grant]
	watches bus.Bucket[thread.Watch]
}

// Run serves until ctx ends.
func Run(ctx context.Context, env service.Env) error {
	observer, err := observe.New(ctx, env)
	if err != nil {
		return err
	}
	defer observer.Close()
	d := &dispatcher{
		bus: env.Bus, log: env.Log, agents: env.Config.Agents, journal: journal.New(env.Bus, env.Log),
		memos: newMemos(), slots: newSlots(), observer: observer,
		fleet: newFleet(), retention: thread.Retention(env.Config.Retention),
		awake:   newVigil(time.Now(), time.Second),
		inTouch: newVigil(time.Now().Add(times.HearAfterStart), times.HearAfterOutage),
		store:   bus.NewGauge(env.Bus, env.StoreLimits(bus.NewCeiling(env.Bus).Find)),
		stops:   bus.NewBucket[contracts.StopMarker](env.Bus, contracts.BucketStops),
		leases:  bus.NewBucket[contracts.Lease](env.Bus, contracts.BucketLeases),
		nodes:   bus.NewBucket[contracts.Node](env.Bus, contracts.BucketNodes).Reaping().IfDamaged(perhapsAlive(env.Config.Execution.NodeTTL)),
		roster:  bus.NewBucket[contracts.Node](env.Bus, contracts.BucketRoster),
		grants:  bus.NewBucket[contracts.Grant](env.Bus, bus.BucketGrants),
		watches: bus.NewBucket[thread.Watch](env.Bus, bus.BucketWatches).IfDamaged(dueAtOnce),
	}
	d.journal.Priority = journal.NewStopPriority(env.Config.NATS.Replicas)
	d.loss = newLossCheck(d.bus, d.log, d.journal)
	if env.Resident != nil {
		d.resident, d.sleeps = env.Resident, &sleeps{last: time.Now()}
		d.journal.Sleeps = d.sleeps.upTo
	}
	defer d.journal.Wait()
	if err := retry.Do(ctx, env.Log, "look for unsealed snapshots", func() error { return d.journal.DropUnsealed(ctx) }); err != nil {
		return err
	}
	env.Monitor.Read(d.readGauges)
	room, health, err := openDesks(d.bus, d.store)
	if err != nil {
		return err
	}

	if d.group, err = replicas.Join(d.bus.Conn, d.log); err != nil {
		return err
	}
	defer d.group.Leave()
	d.inbox = &inbox{bus: d.bus, log: d.log, group: d.group, queues: &d.queues, memos: d.memos, take: d.take, latest: map[contracts.Ref]uint64{}}
	defer d.queues.Close()
	defer d.passing.Close()

	g, ctx := errgroup.WithContext(ctx)
	failures := make(chan error, 1)
	d.fail = func(err error) {
		select {
		case failures <- err:
		default:
		}
	}
	direct, err := d.bus.Conn.Subscribe(wire.DirectPrefix+".>", func(msg *nats.Msg) { d.hearDirect(ctx, msg) })
	if err != nil {
		return err
	}
	g.Go(func() (err error) {
		select {
		case err = <-failures:
		case <-ctx.Done():
		}
		_ = direct.Unsubscribe() // It only fails if the connection is gone.
		return err
	})
	g.Go(func() error { return d.group.Run(ctx) })
	g.Go(func() error { return d.inbox.run(ctx) })
	g.Go(func() error { return eraser{d.bus, d.log, d.journal, d.grants}.run(ctx) })
	g.Go(func() error { return orphans.Sweeper{Bus: d.bus, Journal: d.journal, Log: d.log}.Run(ctx) })
	g.Go(func() error { return d.retain(ctx) })
	reissue := func(ref contracts.Ref) { d.tick(ctx, ref, wire.Reissue) }
	g.Go(func() error { return survey{d.bus, d.log, d.journal, d.loss, d.group, reissue}.run(ctx) })
	g.Go(func() error { return mender{d.bus, d.log, d.journal}.run(ctx) })
	g.Go(func() error { return d.fleet.follow(ctx, d.bus, env.Config.Execution.NodeTTL) })
	g.Go(func() error { return d.store.Run(ctx) })
	g.Go(func() error { return room.serve(ctx) })
	g.Go(func() error { return health.serve(ctx) })
	g.Go(func() error { return d.sweep(ctx) })
	g.Go(func() error { return keepWatch(ctx, d.awake, d.sleeps) })
	g.Go(func() error { return d.serveAPI(ctx, env.Ready) })
	return g.Wait()
}
