package dispatch

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/api"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/services/dispatch/internal/observe"
	"github.com/belay-run/belay/services/dispatch/internal/orphans"
	"github.com/belay-run/belay/services/dispatch/internal/replicas"
)

// Run serves until ctx ends.
func Run(ctx context.Context, env service.Env) error {
	b, log := env.Bus, env.Log
	telemetry, err := observe.New(ctx, env)
	if err != nil {
		return err
	}
	defer telemetry.Close()

	world := newWorld(env)
	journals := journal.New(b, log)
	journals.Priority = journal.NewStopPriority(env.Config.NATS.Replicas)
	defer journals.Wait()
	err = retry.Do(ctx, log, "look for unsealed snapshots", func() error { return journals.DropUnsealed(ctx) })
	if err != nil {
		return err
	}
	room, health, err := newResponders(b, world.store)
	if err != nil {
		return err
	}
	group, err := replicas.Join(b.Conn, log)
	if err != nil {
		return err
	}
	defer group.Leave()

	// The clock starts after all waiting for NATS, which it would take for a freeze.
	clock := newClock(env.Resident != nil)
	journals.Sleeps = clock.sleeps

	g, ctx := errgroup.WithContext(ctx)
	buckets := newBuckets(b)
	loss := &lossCheck{b, log, journals, buckets}
	decider := &decider{
		bus: b, journal: journals, world: world, loss: loss, telemetry: telemetry,
		lookups: lookups{b, journals, world, env.Config.Agents, buckets.roster},
		effects: effects{b, buckets},
	}
	intake := newIntake(b, log, group, clock, decider)
	defer intake.close()
	env.Monitor.Read(gauges{b, world, &intake.queues}.read)

	// Reports and verdicts are heard before the peers learn of this replica.
	if err := intake.hearDirect(ctx); err != nil {
		return err
	}
	for _, part := range []func(context.Context) error{
		intake.awaitFailure,
		group.Run,
		intake.inbox.run,
		world.follow,
		world.store.Run,
		clock.run,
		newSweeper(b, group, world, clock, buckets, intake.tick).run,
		retainer{b, log, group, world.retention, intake.tick}.run,
		survey{b, log, group, journals, buckets, intake.tick}.run,
		mender{b, log, journals, buckets}.run,
		eraser{b, log, journals, buckets.grants}.run,
		orphans.Sweeper{Bus: b, Journal: journals, Log: log}.Run,
		room.serve,
		health.serve,
		func(ctx context.Context) error { return serveAPI(ctx, env, intake, queries{b, journals, world}) },
	} {
		g.Go(func() error { return part(ctx) })
	}
	return g.Wait()
}

// serveAPI answers a query on belay.api at once, and leaves a command to its family's queue.
func serveAPI(ctx context.Context, env service.Env, in *intake, q queries) error {
	commands := contracts.CommandVerbs()
	isCommand := func(c api.Call) bool { return slices.Contains(commands, c.Verb) }
	return api.Serve(ctx, env.Bus.Conn, env.Log, "belay", env.Ready, api.Endpoint{
		Name: "thread", Subject: "belay.api.*.>", AtOnce: isCommand,
		Handle: func(ctx context.Context, c api.Call) (any, error) {
			if isCommand(c) {
				return nil, in.accept(ctx, c)
			}
			answer, err := q.answer(ctx, c)
			// A replica that stayed would go on taking queries from those that can answer.
			if errors.Is(err, journal.ErrNewerFormat) {
				in.fail(fmt.Errorf("thread %s: %w", c.Ref, err))
			}
			return answer, err
		},
	})
}
