package bus

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/times"
)

type (
	// Handler takes a consumer's messages.
	Handler func(jetstream.Msg) error
	// Follower takes a stream's messages, in order.
	Follower func(jetstream.Msg, *jetstream.MsgMetadata) error

	pullOption = jetstream.PullMessagesOpt
)

// PullFor is the length of one pull. A pull is lost with its server or during an
// election, and nothing says so until it should have ended. Renewing them is most of
// what an idle service does.
func (b *Bus) PullFor() time.Duration {
	if b.Conn.Opts.InProcessServer != nil { // It has no elections, and no link that could fail in silence.
		return 30 * time.Second
	}
	return times.Pull
}

// Consumer creates a durable consumer, or brings its settings up to date. It
// waits for the server for as long as ctx lasts.
func (b *Bus) Consumer(
	ctx context.Context, stream string, config jetstream.ConsumerConfig,
) (consumer jetstream.Consumer, err error) {
	err = retry.Do(ctx, b.log, "create consumer "+config.Durable, func() error {
		consumer, err = b.JS.CreateOrUpdateConsumer(ctx, stream, config)
		return err
	})
	return consumer, err
}

// Temporary creates a consumer that takes no acks, for one reading that starts after a stream
// sequence. The function that it returns deletes it. If that fails, the server does so later.
func (b *Bus) Temporary(
	ctx context.Context, stream string, after uint64, config jetstream.ConsumerConfig,
) (_ jetstream.Consumer, remove func(), err error) {
	consumer, err := b.JS.CreateConsumer(ctx, stream, temporary(config, after, time.Minute))
	if err != nil {
		return nil, nil, err
	}
	name := consumer.CachedInfo().Name
	return consumer, func() { _ = b.JS.DeleteConsumer(context.WithoutCancel(ctx), stream, name) }, nil
}

func temporary(c jetstream.ConsumerConfig, after uint64, idle time.Duration) jetstream.ConsumerConfig {
	c.DeliverPolicy, c.OptStartSeq = jetstream.DeliverByStartSequencePolicy, after+1
	c.AckPolicy, c.Replicas, c.MemoryStorage, c.InactiveThreshold = jetstream.AckNonePolicy, 1, true, idle
	return c
}

// Consume hands a durable consumer's messages to handle, one at a time. It
// returns when ctx ends, or with the first error from handle.
func (b *Bus) Consume(ctx context.Context, consumer jetstream.Consumer, handle Handler, opts ...pullOption) error {
	return b.pull(ctx, func() (jetstream.MessagesContext, error) { return b.messages(consumer, opts) }, handle)
}

// Join is Consume for a consumer that another service has just made. The server
// describes that a moment before it takes pulls, and Consume would not notice for
// all of PullFor that its first went nowhere. A single pull is told at once.
func (b *Bus) Join(ctx context.Context, consumer jetstream.Consumer, handle Handler) error {
	var first jetstream.Msg
	_ = retry.Do(ctx, b.log, "reach a new consumer", func() (err error) { // It fails only with the context.
		if first, err = consumer.Next(jetstream.FetchMaxWait(time.Millisecond)); errors.Is(err, nats.ErrNoResponders) {
			return err
		}
		return nil // Any other trouble is for Consume.
	})
	if first != nil {
		if err := handle(first); err != nil {
			return err
		}
	}
	return b.Consume(ctx, consumer, handle)
}

// Own is Consume for a consumer that this service makes. It makes it again if someone
// deletes it.
func (b *Bus) Own(ctx context.Context, consumer jetstream.Consumer, handle Handler, opts ...pullOption) error {
	made, again := consumer.CachedInfo(), false
	return b.pull(ctx, func() (jetstream.MessagesContext, error) {
		if again && b.lacks(ctx, made.Stream, made.Name) {
			b.log.Warn("a consumer was deleted, and is made again", "stream", made.Stream, "consumer", made.Name)
			if _, err := b.JS.CreateOrUpdateConsumer(ctx, made.Stream, made.Config); err != nil {
				return nil, err
			}
		}
		again = true
		return b.messages(consumer, opts)
	}, handle)
}

// lacks does not wait out an election, as that would slow a failover down.
func (b *Bus) lacks(ctx context.Context, stream, consumer string) bool {
	ctx, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
	defer cancel()
	_, err := b.JS.Consumer(ctx, stream, consumer)
	return errors.Is(err, jetstream.ErrConsumerNotFound)
}

func (b *Bus) messages(consumer jetstream.Consumer, opts []pullOption) (jetstream.MessagesContext, error) {
	return consumer.Messages(append([]pullOption{jetstream.PullExpiry(b.PullFor())}, opts...)...)
}

// Follow hands the messages on subject after a stream sequence to handle, in
// order. It returns when ctx ends, or with the first error from handle.
func (b *Bus) Follow(ctx context.Context, stream, subject string, after uint64, handle Follower) error {
	resume := func() (uint64, error) { return after, nil }
	return b.FollowFrom(ctx, stream, subject, resume, func(msg jetstream.Msg, meta *jetstream.MsgMetadata) error {
		after = meta.Sequence.Stream
		return handle(msg, meta)
	})
}

// FollowFrom is Follow for a reader that outlives servers. One that has lost its last
// messages gives their sequences out again, so resume is asked where to go on, at the
// start and after each break. It is asked again after an error, unless that is retry.Permanent.
func (b *Bus) FollowFrom(
	ctx context.Context, stream, subject string, resume func() (after uint64, err error), handle Follower,
) error {
	open := func() (jetstream.MessagesContext, error) {
		after, err := resume()
		if err != nil {
			return nil, err
		}
		// The library's ordered consumer would replace itself after trouble, deaf to ctx.
		// A service that is told to end during an election would wait for that.
		config := jetstream.ConsumerConfig{Name: rand.Text(), FilterSubject: subject}
		consumer, err := b.JS.CreateOrUpdateConsumer(ctx, stream, temporary(config, after, 15*b.PullFor()))
		if err != nil {
			return nil, err
		}
		messages, err := b.messages(consumer, nil)
		return &gapless{MessagesContext: messages}, err
	}
	return b.pull(ctx, open, func(msg jetstream.Msg) error {
		meta, err := msg.Metadata()
		if err != nil {
			return err
		}
		return handle(msg, meta)
	})
}

// gapless fails at the first message after one that was lost on its way.
type gapless struct {
	jetstream.MessagesContext
	delivered uint64
}

func (g *gapless) Next(opts ...jetstream.NextOpt) (jetstream.Msg, error) {
	msg, err := g.MessagesContext.Next(opts...)
	if err != nil {
		return nil, err
	}
	meta, err := msg.Metadata()
	g.delivered++
	if err == nil && meta.Sequence.Consumer != g.delivered {
		return nil, errors.New("a message was lost on its way")
	}
	return msg, err
}

// pull reads from what open returns, and opens it again after any trouble. That
// includes a reconnection, because the server may have forgotten the reader and
// the library would take two missed heartbeats to notice.
func (b *Bus) pull(ctx context.Context, open func() (jetstream.MessagesContext, error), handle Handler) error {
	err := retry.Do(ctx, b.log, "read a stream", func() error {
		link, cancel := b.UntilReconnect(ctx)
		defer cancel()
		messages, err := open()
		if err != nil {
			return err
		}
		defer messages.Stop()
		for {
			msg, err := messages.Next(jetstream.NextContext(link))
			if err != nil {
				return err
			}
			if err := handle(msg); err != nil {
				return retry.Permanent(err)
			}
		}
	})
	if ctx.Err() != nil {
		return nil //nolint:nilerr // Being told to end is no failure.
	}
	return err
}

// UntilReconnect returns a context that ends when the connection has been lost
// and made again. Whatever was on its way to this client is gone by then.
func (b *Bus) UntilReconnect(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	connected := b.Conn.StatusChanged(nats.CONNECTED)
	go func() {
		defer b.Conn.RemoveStatusListener(connected)
		select {
		case <-connected:
			cancel(errors.New("the connection was made again"))
		case <-ctx.Done():
		}
	}()
	return ctx, func() { cancel(nil) }
}

// KeepInProgress tells the server that msg is being worked on, until the
// function that it returns is called.
func KeepInProgress(msg jetstream.Msg, ackWait time.Duration) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	// Most messages are dealt with long before the first reminder is due.
	first := time.AfterFunc(times.Reminder(ackWait), func() {
		for ctx.Err() == nil {
			_ = msg.InProgress()                          // At worst the message is delivered twice.
			_ = retry.Pause(ctx, times.Reminder(ackWait)) // The loop ends with ctx.
		}
	})
	return func() {
		first.Stop()
		cancel()
	}
}
