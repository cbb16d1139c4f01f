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
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/retry"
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

const (
	// concurrency bounds one replica's open requests to one receiver.
	concurrency = 8
	// window bounds the commits that are being tried. The rest wait in the journal.
	window = 1000
	// ackWait is how long a commit waits for a replica that took it and died.
	ackWait = 10 * time.Second

	firstDelay = time.Second
	lastDelay  = 10 * time.Minute
	// giveUpAfter is the age from which a commit is not tried again.
	giveUpAfter = 24 * time.Hour
	// consumerTTL is how long a consumer outlasts its last reader. No replica
	// deletes one, because another may have a later file that still names it.
	consumerTTL = 72 * time.Hour
)

// feed carries commits to one receiver.
type feed struct {
	bus      *bus.Bus
	log      *slog.Logger
	receiver Receiver
	client   *http.Client
	// since is where a new consumer starts. Making it takes a moment, in which the
	// request that caused the reload may already become pending.
	since time.Time
	slots chan struct{}
	// opened is closed once the consumer exists.
	opened chan struct{}
	stop   context.CancelFunc
	fail   func(error)
}

func (f *feed) run(ctx context.Context) {
	defer f.client.CloseIdleConnections()
	var deliveries sync.WaitGroup
	defer deliveries.Wait()

	consumer, err := f.open(ctx)
	if err != nil {
		return // It only gives up when ctx ends.
	}
	close(f.opened)
	// The handler never blocks, so nothing outstays ackWait in the client's buffer.
	_ = f.bus.Consume(ctx, consumer, func(msg jetstream.Msg) error {
		if f.concerns(msg) {
			deliveries.Go(func() { f.deliver(ctx, msg) })
		} else {
			_ = msg.Ack() // At worst it is skipped twice.
		}
		return nil
	})
}

func (f *feed) open(ctx context.Context) (consumer jetstream.Consumer, err error) {
	err = retry.Do(ctx, f.log, "create a receiver's consumer", func() error {
		consumer, err = f.bus.JS.Consumer(ctx, contracts.StreamEvents, f.receiver.consumer)
		if errors.Is(err, jetstream.ErrConsumerNotFound) {
			// Nearly all commits are skipped, so their bodies stay on the server.
			consumer, err = f.bus.JS.CreateConsumer(ctx, contracts.StreamEvents, jetstream.ConsumerConfig{
				Durable: f.receiver.consumer, Description: "Webhooks for " + f.receiver.host, HeadersOnly: true,
				DeliverPolicy: jetstream.DeliverByStartTimePolicy, OptStartTime: &f.since,
				AckWait: ackWait, MaxAckPending: window, InactiveThreshold: consumerTTL,
			})
		}
		return err
	})
	return consumer, err
}

func (f *feed) concerns(msg jetstream.Msg) bool {
	project := familyOf(msg).Project
	return slices.ContainsFunc(strings.Fields(msg.Headers().Get(contracts.HeaderEvents)), func(event string) bool {
		return f.receiver.wants(project, event)
	})
}

// familyOf reads the subject belay.events.PROJECT.THREAD.
func familyOf(msg jetstream.Msg) contracts.Ref {
	tokens := strings.Split(msg.Subject(), ".")
	return contracts.Ref{Project: tokens[2], Thread: tokens[3]}
}

// deliver makes one attempt. If its word to the server is lost, the commit comes
// again after ackWait.
func (f *feed) deliver(ctx context.Context, msg jetstream.Msg) {
	meta, err := msg.Metadata()
	if err != nil {
		return
	}
	stop := bus.KeepInProgress(msg, ackWait)
	err = f.send(ctx, msg, meta.Sequence.Stream)
	stop()

	switch {
	case err == nil:
		_ = msg.Ack()
	case errors.Is(err, journal.ErrNewerFormat):
		_ = msg.NakWithDelay(firstDelay)
		f.fail(err)
	// Handed back at once, it could go to this feed's last pull and be lost for ackWait.
	case ctx.Err() != nil:
		_ = msg.NakWithDelay(firstDelay)
	case time.Since(meta.Timestamp) >= giveUpAfter:
		f.log.Error("gave up on a webhook", "subject", msg.Subject(), "attempts", meta.NumDelivered, "error", err)
		_ = msg.Term()
	default:
		if meta.NumDelivered == 1 {
			f.log.Warn("a webhook failed, and will be tried again", "subject", msg.Subject(), "error", err)
		}
		_ = msg.NakWithDelay(backoff(meta.NumDelivered))
	}
}

func backoff(attempts uint64) time.Duration {
	const mostDoublings = 20
	return min(firstDelay<<min(attempts-1, mostDoublings), lastDelay)
}

// send posts each event of a commit that the receiver wants.
func (f *feed) send(ctx context.Context, msg jetstream.Msg, sequence uint64) error {
	select {
	case f.slots <- struct{}{}:
		defer func() { <-f.slots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	stored, err := f.bus.Next(ctx, contracts.StreamEvents, msg.Subject(), sequence-1)
	if err != nil || stored == nil || stored.Sequence != sequence {
		return err // A commit that was purged has nothing left to tell.
	}
	ref := familyOf(msg)
	commit, err := journal.Decode(stored.Data)
	if err != nil {
		return fmt.Errorf("thread %s: %w", ref, err)
	}
	for _, e := range commit.Events {
		if f.receiver.wants(ref.Project, string(e.Type)) {
			err = errors.Join(err, f.receiver.post(ctx, f.client, ref, e))
		}
	}
	return err
}
