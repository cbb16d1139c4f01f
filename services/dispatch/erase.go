package dispatch

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/blob"
	"github.com/belay-run/belay/pkg/bus"
	"github.com/belay-run/belay/pkg/thread"
	"github.com/belay-run/belay/pkg/wire"
)

// takeErasures removes what deleted families have stored. That can take long, so
// it is a work item of its own and holds up no partition.
func (d *dispatcher) takeErasures(ctx context.Context) error {
	const again = 5 * time.Second
	consumer, err := d.bus.Consumer(ctx, contracts.StreamRuns, jetstream.ConsumerConfig{
		Durable: "erase", FilterSubject: wire.ErasureWork + ".>", AckWait: again,
	})
	if err != nil {
		return err
	}
	return d.bus.Own(ctx, consumer, func(msg jetstream.Msg) error {
		defer bus.KeepInProgress(msg, again)()
		var ref contracts.Ref
		if contracts.Unmarshal(msg.Data(), &ref) == nil && ref.Check() == nil {
			if err := d.erase(ctx, ref); err != nil {
				d.log.Warn("retrying", "what", "erase "+ref.String(), "error", err)
				return nil // Without the ack it comes back.
			}
		}
		_ = msg.Ack() // It is harmless to repeat.
		return nil
	}, jetstream.PullMaxMessages(1))
}

// eraseAfter erases a deleted family again after a late report. A node that was given
// up stores its last checkpoint and outputs before it hears of that.
func (d *dispatcher) eraseAfter(ctx context.Context, f *thread.Family, report thread.Report) error {
	if !f.Deleted || len(report.Items) == 0 {
		return nil
	}
	// An erasure that is under way may have looked too early.
	subject := wire.ErasureSubject(f.Ref)
	if err := d.bus.Withdraw(ctx, contracts.StreamRuns, subject); err != nil {
		return err
	}
	return d.bus.Issue(ctx, subject, f.Ref)
}

func (d *dispatcher) erase(ctx context.Context, ref contracts.Ref) error {
	// That also makes sure that the family is deleted.
	if err := d.journal.Erase(ctx, ref); err != nil {
		return err
	}
	return errors.Join(
		d.grants.Purge(ctx, wire.GrantKey(contracts.ScopeThread, ref, "*", "*")),
		d.bus.Withdraw(ctx, contracts.StreamRequests, wire.Screening{Project: ref.Project, Request: contracts.Request{Thread: ref.Thread, Ask: contracts.Ask{ID: "*"}}}.Subject()),
		d.bus.Purge(ctx, contracts.StreamDead, deadSubject(ref)),
		blob.Erase(ctx, d.bus.JS, ref),
	)
}
