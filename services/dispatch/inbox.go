package dispatch

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/bus"
	"github.com/belay-run/belay/pkg/journal"
	"github.com/belay-run/belay/pkg/retry"
	"github.com/belay-run/belay/pkg/wire"
)

const (
	pinGroup = "dispatch"
	// failover is how long a partition waits for a replica that has gone silent.
	failover = 3 * time.Second
)

// takePartition decides one partition's input. One message in flight keeps the
// order. The pin only keeps the partition with the replica that has it cached.
func (d *dispatcher) takePartition(ctx context.Context, n int) error {
	prefix, name := bus.PartitionPrefix(n), fmt.Sprintf("dispatch-%d", n)
	pullFor := d.bus.PullFor() / 2 // Each new pull renews the pin.
	consumer, err := d.bus.Consumer(ctx, contracts.StreamInbox, jetstream.ConsumerConfig{
		Durable: name, FilterSubject: prefix + ">", MaxAckPending: 1, AckWait: failover,
		PriorityPolicy: jetstream.PriorityPolicyPinned, PriorityGroups: []string{pinGroup}, PinnedTTL: 3 * pullFor,
	})
	if err != nil {
		return err
	}
	pinned := false
	err = d.bus.Own(ctx, consumer, func(msg jetstream.Msg) error {
		pinned = true
		return d.take(ctx, msg, letterOf(msg, "belay."+strings.TrimPrefix(msg.Subject(), prefix)))
	}, jetstream.PullPriorityGroup(pinGroup), jetstream.PullExpiry(pullFor))
	if pinned {
		d.unpin(context.WithoutCancel(ctx), name)
	}
	return err
}

// takeStrays takes what fits no partition, because its subject has too few or
// too many tokens.
func (d *dispatcher) takeStrays(ctx context.Context) error {
	// The server takes a consumer whose filters are the stream's own subjects for
	// unfiltered, and keeps every partition's messages for it. So each is split in two.
	var filters []string
	for _, subject := range bus.InboxSubjects() {
		prefix := strings.TrimSuffix(subject, ">")
		filters = append(filters, prefix+"*", prefix+"*.>")
	}
	consumer, err := d.bus.Consumer(ctx, contracts.StreamInbox, jetstream.ConsumerConfig{
		Durable: "strays", FilterSubjects: filters, MaxAckPending: 1, AckWait: failover,
	})
	if err != nil {
		return err
	}
	return d.bus.Own(ctx, consumer, func(msg jetstream.Msg) error { return d.take(ctx, msg, letterOf(msg, msg.Subject())) })
}

// unpin spares the next replica its wait. If that fails, the pin expires.
func (d *dispatcher) unpin(ctx context.Context, consumer string) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if inbox, err := d.bus.JS.Stream(ctx, contracts.StreamInbox); err == nil {
		_ = inbox.UnpinConsumer(ctx, consumer, pinGroup)
	}
}

// take sees one message through. It holds the partition until that succeeds,
// since going on without it would break the order.
func (d *dispatcher) take(ctx context.Context, msg jetstream.Msg, l letter) error {
	defer bus.KeepInProgress(msg, failover)()
	err := retry.Do(ctx, d.log, "decide "+l.subject, func() error {
		err := d.handle(ctx, l)
		l.again = true
		switch {
		case errors.Is(err, journal.ErrNewerFormat):
			return retry.Permanent(err)
		case errors.Is(err, journal.ErrBroken):
			d.log.Error("a thread is broken", "subject", l.subject, "error", err)
			return d.reject(ctx, l, contracts.Refuse(contracts.CodeUnsupported, "%v", err))
		}
		return err
	})
	if err != nil {
		_ = msg.Nak() // Otherwise it comes back after the failover time.
		return err
	}
	_ = msg.Ack() // Without the ack it comes back, and decides nothing new.
	return nil
}

// sendTick has a family looked at again, in its turn among the other input.
func (d *dispatcher) sendTick(ctx context.Context, ref contracts.Ref) error {
	return d.bus.Store(ctx, wire.InboxSubject(wire.FromSweep, ref, "sweep"), struct{}{})
}
