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
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
)

// job is a work item that this node holds.
type job struct {
	wire.Work
	msg jetstream.Msg
	// letGo stops telling the server that the item is in progress.
	letGo func()
	// placed is called when the job no longer waits for a slot.
	placed func()
}

// finish acks the item if it is done, and otherwise gives it back for later.
func (j *job) finish(done bool) {
	j.placed()
	j.letGo()
	// Either way, an answer that is lost just brings the item back.
	if done {
		_ = j.msg.Ack()
		return
	}
	_ = j.msg.NakWithDelay(200 * time.Millisecond * time.Duration(min(j.deliveries(), 50))) //nolint:gosec // It is at most 50.
}

// deliveries counts how often the item has been given to a node, this time too.
func (j *job) deliveries() uint64 {
	meta, err := j.msg.Metadata()
	if err != nil {
		return 1
	}
	return meta.NumDelivered
}

// takeWork returns when the node no longer serves. It leaves the pool's work alone sooner.
func (n *node) takeWork() error {
	var g errgroup.Group
	g.Go(func() error {
		own := n.queue(n.serving, wire.NodeConsumer(n.name))
		if own == nil {
			return nil
		}
		return n.bus.Join(n.serving, own, func(msg jetstream.Msg) error {
			n.assign(msg)
			return nil
		})
	})
	g.Go(func() error {
		for pool := n.queue(n.taking, wire.PoolConsumer(n.config.Pool)); n.taking.Err() == nil; {
			_ = retry.Do(n.taking, n.log, "take work", func() error { return n.takeFromPool(n.taking, pool) }) // It fails only with the context.
		}
		return nil
	})
	return g.Wait()
}

// queue waits for a consumer, which dispatch makes when it sees the node join. It
// returns nil if ctx ends first.
func (n *node) queue(ctx context.Context, name string) (consumer jetstream.Consumer) {
	_ = retry.Do(ctx, n.log, "find consumer "+name+", which dispatch makes", func() (err error) {
		for pause := 2 * time.Millisecond; ; pause *= 2 {
			if consumer, err = n.bus.JS.Consumer(ctx, contracts.StreamRuns, name); !errors.Is(err, jetstream.ErrConsumerNotFound) || pause > time.Second/2 {
				return err
			}
			select {
			case <-time.After(pause):
			case <-ctx.Done():
			}
		}
	})
	return consumer
}

// takeFromPool takes one item, and only when there is room for it, so that a full
// node leaves the work to the others.
func (n *node) takeFromPool(ctx context.Context, pool jetstream.Consumer) error {
	if err := n.slots.awaitRoom(ctx); err != nil {
		return err
	}
	link, cancel := n.bus.UntilReconnect(ctx)
	defer cancel()
	pull, cancel := context.WithTimeout(link, n.bus.PullFor())
	defer cancel()
	msg, err := pool.Next(jetstream.FetchContext(pull))
	switch {
	case errors.Is(err, nats.ErrTimeout), errors.Is(err, context.DeadlineExceeded):
		return nil
	case err != nil:
		return err
	case n.draining(): // It began during the pull.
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
	work, err := wire.ReadItem[wire.Work](msg.Subject(), msg.Data())
	if err != nil || work.Check() != nil {
		n.working.Go(func() { n.bus.Complain(n.serving, msg, err, wire.FromNode, n.name) })
		close(placed)
		return placed
	}
	j := &job{Work: work, msg: msg, letGo: bus.KeepInProgress(msg, times.WorkAckWait), placed: sync.OnceFunc(func() { close(placed) })}
	if j.Run != "" && !n.startsAgents() {
		n.working.Go(func() { n.hold(j) })
	} else {
		n.give(j)
	}
	return placed
}

func (n *node) startsAgents() bool {
	select {
	case <-n.agents:
		return true
	default:
		return n.agents == nil
	}
}

// hold keeps a run from its worker, which may have chores to do, until agents may start.
func (n *node) hold(j *job) {
	select {
	case <-n.agents:
		n.give(j)
	case <-n.taking.Done():
		j.finish(false)
	}
}

func (n *node) give(j *job) {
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
}

// signal wakes the one goroutine that waits on c, whose capacity is 1.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// unsignal takes back a signal that no one has received.
func unsignal(c chan struct{}) {
	select {
	case <-c:
	default:
	}
}
