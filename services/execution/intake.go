package execution

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/lifecycle"
	"github.com/belay-run/belay/services/execution/internal/uplink"
)

// delivery is a work item that this node holds.
type delivery struct {
	wire.Work
	msg jetstream.Msg
	// count is how often the item has been given to a node, this time too, and issued when it was stored.
	count  uint64
	issued time.Time
	// drop stops telling the server that the item is in progress.
	drop func()
	// placed is called when the item no longer waits for a slot.
	placed func()
}

// ack and giveBack need no answer: if one is lost, the item just comes back.
func (d *delivery) ack() {
	d.placed()
	d.drop()
	_ = d.msg.Ack()
}

func (d *delivery) giveBack() {
	d.placed()
	d.drop()
	_ = d.msg.NakWithDelay(200 * time.Millisecond * time.Duration(min(d.count, 50))) //nolint:gosec // It is at most 50.
}

// intake takes work items from the node's own queue and from its pool's, and gives each to
// the worker for its thread.
type intake struct {
	shared
	links *uplink.Links
	// agentsAllowed is service.Env's Agents.
	agentsAllowed <-chan struct{}

	mu      sync.Mutex
	workers map[string]*worker
	working sync.WaitGroup
}

// run takes the node's own work while serving lasts, and the pool's while taking does. The
// workers go on for as long as ctx.
func (in *intake) run(ctx, serving, taking context.Context) error {
	var pulling sync.WaitGroup
	defer pulling.Wait()
	pulling.Go(func() {
		pool := in.queue(taking, wire.PoolConsumer(in.Config.Pool))
		for taking.Err() == nil {
			// It fails only with the context.
			_ = retry.Do(taking, in.Log, "take work", func() error { return in.pull(ctx, taking, pool) })
		}
	})
	own := in.queue(serving, wire.NodeConsumer(in.Node))
	if own == nil {
		return nil
	}
	return in.Bus.Join(serving, own, func(msg jetstream.Msg) error {
		in.assign(ctx, serving, msg)
		return nil
	})
}

// queue waits for a consumer, which dispatch makes when it sees the node join. It
// returns nil if ctx ends first.
func (in *intake) queue(ctx context.Context, name string) (consumer jetstream.Consumer) {
	_ = retry.Do(ctx, in.Log, "find consumer "+name+", which dispatch makes", func() (err error) {
		for pause := 2 * time.Millisecond; ; pause *= 2 {
			consumer, err = in.Bus.JS.Consumer(ctx, contracts.StreamRuns, name)
			if !errors.Is(err, jetstream.ErrConsumerNotFound) || pause > time.Second/2 {
				return err
			}
			_ = retry.Pause(ctx, pause) // The next try fails with ctx.
		}
	})
	return consumer
}

// pull takes one item from the pool, and only when there is room for it, so that a full or
// drained node leaves the work to the others.
func (in *intake) pull(ctx, taking context.Context, pool jetstream.Consumer) error {
	in.drain.AwaitLifted(taking)
	if err := in.slots.awaitRoom(taking); err != nil || in.drain.Drained() {
		return err
	}
	connection, cancel := in.Bus.UntilReconnect(taking)
	defer cancel()
	pull, cancel := context.WithTimeout(connection, in.Bus.PullFor())
	defer cancel()
	msg, err := pool.Next(jetstream.FetchContext(pull))
	switch {
	case errors.Is(err, nats.ErrTimeout), errors.Is(err, context.DeadlineExceeded):
		return nil
	case err != nil:
		return err
	case taking.Err() != nil, in.drain.Drained(): // That began during the pull.
		return msg.Nak()
	}
	select {
	case <-in.assign(ctx, taking, msg):
	case <-taking.Done():
	}
	return nil
}

// assign passes on an item that was taken while source lasted. The channel is closed when the
// slots show whatever room the item takes.
func (in *intake) assign(ctx, source context.Context, msg jetstream.Msg) <-chan struct{} {
	placed := make(chan struct{})
	work, err := wire.ReadItem[wire.Work](msg.Subject(), msg.Data())
	if err != nil || work.Check() != nil {
		in.working.Go(func() { in.Bus.Complain(source, msg, err, wire.FromNode, in.Node) })
		close(placed)
		return placed
	}
	d := &delivery{
		Work: work, msg: msg, count: 1,
		drop: bus.KeepInProgress(msg, times.WorkAckWait), placed: sync.OnceFunc(func() { close(placed) }),
	}
	if meta, err := msg.Metadata(); err == nil {
		d.count, d.issued = meta.NumDelivered, meta.Timestamp
	}
	if d.Run == "" || in.agentsAllowed == nil || ready(in.agentsAllowed) {
		in.give(ctx, d)
		return placed
	}
	// Until agents may start, a run is kept from its worker, which may have chores to do.
	in.working.Go(func() {
		select {
		case <-in.agentsAllowed:
			in.give(ctx, d)
		case <-in.shutdown[lifecycle.Serving]:
			d.giveBack()
		}
	})
	return placed
}

func (in *intake) give(ctx context.Context, d *delivery) {
	in.mu.Lock()
	defer in.mu.Unlock()
	w, exists := in.workers[d.Key()]
	if exists {
		d.placed()
	} else {
		w = newWorker(in.shared, d.Seat, in.links.Open(d.Seat))
		in.workers[d.Key()] = w
		in.working.Go(func() {
			for again := true; again; again = !in.retire(w) {
				w.run(ctx)
			}
		})
	}
	w.inbox.put(d)
}

// retire removes a worker that has nothing left to do. It holds the lock that give does, so
// that no item can go to a worker that has left.
func (in *intake) retire(w *worker) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	if !w.inbox.empty() {
		return false
	}
	delete(in.workers, w.seat.Key())
	in.links.Close(w.link)
	return true
}

// inbox has the deliveries that a worker has yet to see. Adding one never blocks.
type inbox struct {
	// filled is signalled while there are any.
	filled chan struct{}

	mu         sync.Mutex
	deliveries []*delivery
}

func (b *inbox) put(d *delivery) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.deliveries = append(b.deliveries, d)
	if len(b.deliveries) == 1 {
		b.filled <- struct{}{}
	}
}

// take follows a receive from filled.
func (b *inbox) take() *delivery {
	b.mu.Lock()
	defer b.mu.Unlock()
	first := b.deliveries[0]
	b.deliveries = b.deliveries[1:]
	if len(b.deliveries) > 0 {
		b.filled <- struct{}{}
	}
	return first
}

func (b *inbox) empty() bool { return len(b.filled) == 0 }

// ready receives from c if that would not block.
func ready(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
