// Package approval screens each request: it allows it, denies it, or leaves it to
// people. It keeps nothing of its own, so any number of replicas can share the work.
package approval

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/service"
	"github.com/belay-run/belay/pkg/wire"
)

// ackWait is how long a request waits for a replica that took it and died.
const ackWait = 3 * time.Second

// Run serves until ctx ends.
func Run(ctx context.Context, env service.Env) error {
	consumer, err := env.Bus.Consumer(ctx, contracts.StreamRequests, jetstream.ConsumerConfig{Durable: "approval", AckWait: ackWait})
	if err != nil {
		return err
	}
	env.Ready()
	return env.Bus.Consume(ctx, consumer, func(msg jetstream.Msg) error {
		var s wire.Screening
		if err := contracts.Unmarshal(msg.Data(), &s); err != nil {
			env.Log.Error("a request cannot be decoded", "subject", msg.Subject(), "error", err)
			_ = msg.Term()
			return nil
		}
		cfg := env.Config.Approval
		verdict := wire.Verdict{
			Request: s.Request.ID, Rule: "default",
			ExpireAfter: cfg.ExpireAfter, ParkAfter: cfg.ParkAfter, ClosureTimeout: cfg.ClosureTimeout,
		}
		if cfg.Default != "ask" && s.Request.Kind == contracts.KindApproval {
			verdict.Decision = contracts.Decision(cfg.Default)
		}
		// Whatever is not acked comes again, and dispatch ignores a second verdict.
		if err := env.Bus.Store(ctx, wire.InboxSubject(wire.FromApproval, s.Ref(), s.Request.ID), verdict); err == nil {
			_ = msg.Ack()
		}
		return nil
	})
}
