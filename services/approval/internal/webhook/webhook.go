// Package webhook tells the receivers in the configuration of pending requests
// and ended runs, as Standard Webhooks describes.
//
// Each receiver has a durable consumer on the journals, which all replicas share.
// That is the only state: a commit is acked once the receiver has taken its events,
// and is handed back with a delay if it has not. Receivers share nothing, so one
// that hangs holds up only itself.
package webhook

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/times"
)

// Notifier runs a feed for each receiver.
type Notifier struct {
	bus     *bus.Bus
	log     *slog.Logger
	running sync.WaitGroup
	// failed ends with the first error that fail is given.
	failed context.Context
	fail   context.CancelCauseFunc

	mu    sync.Mutex
	feeds map[string]*feed
}

// NewNotifier returns a Notifier with no receivers.
func NewNotifier(b *bus.Bus, log *slog.Logger) *Notifier {
	failed, fail := context.WithCancelCause(context.Background())
	return &Notifier{bus: b, log: log, failed: failed, fail: fail}
}

// Wait returns when ctx ends, or with an error that only an upgrade can mend.
func (n *Notifier) Wait(ctx context.Context) error {
	select {
	case <-n.failed.Done():
		return context.Cause(n.failed)
	case <-ctx.Done():
		return nil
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

const (
	// timeout bounds one attempt, from the dial to the end of the response.
	timeout = 15 * time.Second
	// maxResponse bounds a response's headers, and what is read of its body.
	maxResponse = 64 << 10
)

// Receiver is a configured webhook whose secret has been found.
type Receiver struct {
	hook   config.Webhook
	signer *standardwebhooks.Webhook
	// consumer outlasts a change of the secret, the password or the filters.
	consumer string
	// host is all of the URL that is safe to show: tokens hide in paths and queries.
	host string
}

// Receivers looks up the secret of each webhook.
func Receivers(hooks []config.Webhook) ([]Receiver, error) {
	receivers := make([]Receiver, len(hooks))
	for i, hook := range hooks {
		var err error
		if receivers[i], err = newReceiver(hook); err != nil {
			return nil, fmt.Errorf("approval.webhooks[%d]: %w", i, err)
		}
	}
	return receivers, nil
}

func newReceiver(hook config.Webhook) (Receiver, error) {
	u, err := url.Parse(hook.URL)
	if err != nil {
		return Receiver{}, withoutURL(err)
	}
	key, err := hook.Key()
	if err != nil {
		return Receiver{}, err
	}
	signer, err := standardwebhooks.NewWebhookRaw(key)
	consumer := fmt.Sprintf("webhook-%.12x", sha256.Sum256([]byte(hook.Address())))
	return Receiver{hook: hook, signer: signer, consumer: consumer, host: u.Host}, err
}

func (r Receiver) wants(project, event string) bool {
	passes := func(filter []string, name string) bool { return len(filter) == 0 || slices.Contains(filter, name) }
	return slices.Contains(config.WebhookEvents, event) && passes(r.hook.Events, event) && passes(r.hook.Projects, project)
}

type payload struct {
	Type      contracts.EventType `json:"type"`
	Timestamp time.Time           `json:"timestamp"`
	Data      payloadData         `json:"data"`
}

type payloadData struct {
	contracts.Ref
	Event contracts.Event `json:"event"`
}

func newClient() *http.Client {
	return &http.Client{
		Timeout: timeout,
		// A redirect would lead to a URL that the operator did not choose.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, MaxResponseHeaderBytes: maxResponse,
			MaxIdleConnsPerHost: concurrency, IdleConnTimeout: time.Minute, TLSHandshakeTimeout: timeout,
		},
	}
}

func (r Receiver) post(ctx context.Context, client *http.Client, ref contracts.Ref, e contracts.Event) error {
	request, err := r.request(ctx, ref, e)
	if err != nil {
		return withoutURL(err)
	}
	response, err := client.Do(request)
	if err != nil {
		return withoutURL(err)
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, maxResponse) // Only so that the connection can be used again.
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the receiver answered with status %d", response.StatusCode)
	}
	return nil
}

func (r Receiver) request(ctx context.Context, ref contracts.Ref, e contracts.Event) (*http.Request, error) {
	body, err := contracts.JSON.Marshal(payload{Type: e.Type, Timestamp: e.Time, Data: payloadData{Ref: ref, Event: e}})
	if err != nil {
		return nil, err
	}
	id, now := messageID(ref, e), time.Now()
	signature, err := r.signer.Sign(id, now, body)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.hook.URL, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "belay")
	request.Header.Set(standardwebhooks.HeaderWebhookID, id)
	request.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	request.Header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	return request, nil
}

// messageID is the same on every attempt. The time tells apart deployments that
// share a receiver and the name of a thread.
func messageID(ref contracts.Ref, e contracts.Event) string {
	return fmt.Sprintf("msg_%.16x", sha256.Sum256(fmt.Appendf(nil, "%s %d %d", ref, e.Seq, e.Time.UnixNano())))
}

func withoutURL(err error) error {
	if quoting, ok := errors.AsType[*url.Error](err); ok {
		return quoting.Err
	}
	return err
}
