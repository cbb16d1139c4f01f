package execution

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/bus"
	"github.com/belay-run/belay/pkg/retry"
	"github.com/belay-run/belay/pkg/wire"
)

// ackWait is how long a work item stays with a node that has died.
const ackWait = 6 * time.Second

// job is a work item that this node holds.
type job struct {
	wire.Work
	msg  jetstream.Msg
	drop func()
	// placed is called when the job no longer waits for a slot.
	placed func()
}

// finish acks the item if it is done, and otherwise gives it back for later.
func (j *job) finish(done bool) {
	j.placed()
	j.drop()
	// Either way, an answer that is lost just brings the item back.
	if done {
		_ = j.msg.Ack()
		return
	}
	delay := 200 * time.Millisecond
	if meta, err := j.msg.Metadata(); err == nil {
		delay *= time.Duration(min(meta.NumDelivered, 50))
	}
	_ = j.msg.NakWithDelay(delay)
}

func (n *node) takeWork(ctx context.Context, ready func()) error {
	queue := func(name, prefix string) (jetstream.Consumer, error) {
		return n.bus.Consumer(ctx, contracts.StreamRuns, jetstream.ConsumerConfig{
			Durable: name, FilterSubject: prefix + ".>", AckWait: ackWait,
			MaxAckPending: -1, // Each run in progress is an unacked item.
		})
	}
	own, err := queue("node-"+n.name, wire.NodeWork(n.name))
	if err != nil {
		return err
	}
	pool, err := queue("pool-"+n.config.Pool, wire.PoolWork(n.config.Pool))
	if err != nil {
		return err
	}
	ready()

	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error {
		return n.bus.Consume(ctx, own, func(msg jetstream.Msg) error {
			n.assign(msg)
			return nil
		})
	})
	g.Go(func() error {
		for ctx.Err() == nil {
			_ = retry.Do(ctx, n.log, "take work", func() error { return n.takeFromPool(ctx, pool) }) // It fails only with ctx.
		}
		return nil
	})
	return g.Wait()
}

// takeFromPool takes one item, and only when there is room for it, so that a full
// node leaves the work to the others.
func (n *node) takeFromPool(ctx context.Context, pool jetstream.Consumer) error {
	if err := n.slots.awaitRoom(ctx); err != nil {
		return err
	}
	link, cancel := n.bus.UntilReconnect(ctx)
	defer cancel()
	pull, cancel := context.WithTimeout(link, bus.PullFor)
	defer cancel()
	msg, err := pool.Next(jetstream.FetchContext(pull))
	switch {
	case errors.Is(err, nats.ErrTimeout), errors.Is(err, context.DeadlineExceeded):
		return nil
	case err != nil:
		return err
	case n.slots.isDrained(): // It began during the pull.
		return msg.Nak()
	}
	select {
	case <-n.assign(msg):
	case <-ctx.Done():
	}
	return nil
}

// assign gives an item to the worker for its seat. The channel is closed when the
// slots show whatever room the item takes.
func (n *node) assign(msg jetstream.Msg) <-chan struct{} {
	placed := make(chan struct{})
	j := &job{msg: msg, drop: bus.KeepInProgress(msg, ackWait), placed: sync.OnceFunc(func() { close(placed) })}
	if err := contracts.Unmarshal(msg.Data(), &j.Work); err != nil || j.Check() != nil {
		n.log.Error("a work item cannot be decoded", "subject", msg.Subject(), "error", err)
		j.finish(true)
		return placed
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	w, exists := n.workers[j.Key()]
	if exists {
		j.placed()
	} else {
		w = newWorker(n, j.Seat)
		n.workers[j.Key()] = w
		n.working.Go(w.run)
	}
	w.jobs = append(w.jobs, j)
	signal(w.assigned)
	return placed
}

// signal wakes the one goroutine that waits on c, whose capacity is 1.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
