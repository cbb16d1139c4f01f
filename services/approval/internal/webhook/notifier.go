// Package webhook tells the receivers in the configuration of pending requests
// and ended runs, as Standard Webhooks describes.
//
// Each receiver has a durable consumer on the journals, which all replicas share.
// That is the only state: a commit is acked once the receiver has taken its events,
// and is handed back with a delay if it has not. Receivers share nothing, so one
// that hangs holds up only itself.
package webhook

import (
	"context"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/times"
)

// Notifier runs a feed for each receiver.
type Notifier struct {
	bus     *bus.Bus
	log     *slog.Logger
	running sync.WaitGroup
	failed  chan error

	mu    sync.Mutex
	feeds map[string]*feed
}

// NewNotifier returns a Notifier with no receivers.
func NewNotifier(b *bus.Bus, log *slog.Logger) *Notifier {
	return &Notifier{bus: b, log: log, failed: make(chan error, 1)}
}

// Wait returns when ctx ends, or with an error that only an upgrade can mend.
func (n *Notifier) Wait(ctx context.Context) error {
	select {
	case err := <-n.failed:
		return err
	case <-ctx.Done():
		return nil
	}
}

func (n *Notifier) fail(err error) {
	select {
	case n.failed <- err:
	default: // The first is enough.
	}
}

// Set replaces the receivers, without waiting for anything. A new one is told of
// what happens from now until ctx ends.
func (n *Notifier) Set(ctx context.Context, receivers []Receiver) {
	n.mu.Lock()
	defer n.mu.Unlock()
	feeds := map[string]*feed{}
	for _, r := range receivers {
		f := n.feeds[r.consumer]
		if f == nil || !reflect.DeepEqual(f.receiver, r) {
			f = n.start(ctx, r)
		}
		feeds[r.consumer] = f
	}
	for name, f := range n.feeds {
		if feeds[name] != f {
			f.stop()
		}
	}
	n.feeds = feeds
}

func (n *Notifier) start(ctx context.Context, r Receiver) *feed {
	ctx, stop := context.WithCancel(ctx)
	f := &feed{
		bus: n.bus, log: n.log.With("receiver", r.host, "consumer", r.consumer), receiver: r, client: newClient(),
		since: time.Now(), slots: make(chan struct{}, concurrency), opened: make(chan struct{}), stop: stop, fail: n.fail,
	}
	n.running.Go(func() { f.run(ctx) })
	return f
}

// AwaitConsumers returns once each receiver has its consumer, so that a restart
// loses nothing. It waits only briefly for a server that refuses to make one.
func (n *Notifier) AwaitConsumers(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, times.Exchange)
	defer cancel()
	n.mu.Lock()
	feeds := slices.Collect(maps.Values(n.feeds))
	n.mu.Unlock()
	for _, f := range feeds {
		select {
		case <-f.opened:
		case <-ctx.Done():
		}
	}
}

// Close ends all deliveries, and waits for that. What was not delivered is kept.
func (n *Notifier) Close() {
	n.Set(context.Background(), nil)
	n.running.Wait()
}
