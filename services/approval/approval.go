// Package approval screens each request: it allows it, denies it, or leaves it to
// people, whom it tells by webhook.
//
// It keeps nothing of its own, so any number of replicas can share the work. The
// rules come from the configuration file (reload.go), and remembered decisions from
// a bucket that dispatch fills (grants.go). A request is acked only once its verdict
// is stored (screen.go), so a crash can repeat a verdict but not lose one.
package approval

import (
	"context"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/api"
	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/services/approval/internal/webhook"
)

// Run serves until ctx ends.
func Run(ctx context.Context, env service.Env) error {
	notifier := webhook.NewNotifier(env.Bus, env.Log)
	defer notifier.Close()
	g, ctx := errgroup.WithContext(ctx)

	source, err := newSource(ctx, env, func(receivers []webhook.Receiver) { notifier.Set(ctx, receivers) })
	if err != nil {
		return err
	}
	requests, err := env.Bus.Consumer(ctx, contracts.StreamRequests, jetstream.ConsumerConfig{Durable: "approval", AckWait: ackWait})
	if err != nil {
		return err
	}
	grants := newGrants(env.Bus)
	screener := screener{bus: env.Bus, log: env.Log, source: source, grants: grants}

	g.Go(func() error { return screener.run(ctx, requests) })
	g.Go(func() error { return source.watch(ctx) })
	g.Go(func() error { return notifier.Wait(ctx) })
	g.Go(func() error {
		notifier.AwaitConsumers(ctx)
		return api.Serve(ctx, env.Bus.Conn, env.Log, api.ApprovalService, env.Ready,
			api.ApprovalEndpoint(contracts.VerbGrants, grants.list),
			api.ApprovalEndpoint(contracts.VerbRevoke, grants.revoke),
			api.ApprovalEndpoint(contracts.VerbPolicy, source.status))
	})
	return g.Wait()
}
