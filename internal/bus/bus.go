// Package bus is the services' view of NATS: the streams and buckets, and the
// few ways of using them that are safe on a replicated server.
package bus

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/times"
)

// Bus is a connection to a server that has Belay's streams and buckets.
type Bus struct {
	Conn *nats.Conn
	JS   jetstream.JetStream
	log  *slog.Logger
	// damaged has, by subject, the sequence of the last damaged value that was logged.
	damaged sync.Map
	// shredding has one place.
	shredding *semaphore.Weighted
}

// Open waits for JetStream, and creates the streams and buckets that are
// missing. It leaves existing ones as they are.
func Open(ctx context.Context, conn *nats.Conn, replicas int, log *slog.Logger) (*Bus, error) {
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	b := Over(js)
	b.log = log
	err = retry.Do(ctx, log, "reach JetStream", func() error {
		err := b.createMissing(ctx, replicas)
		const badRequest, replicasNeedCluster = 400, 10074
		switch refused, ok := errors.AsType[*jetstream.APIError](err); {
		case ok && refused.ErrorCode == replicasNeedCluster:
			return retry.Permanent(fmt.Errorf("%w: set nats.replicas to 1, or use a cluster", err))
		case ok && refused.Code == badRequest && conn.ConnectedClusterName() == "":
			return retry.Permanent(err)
		case errors.Is(err, context.DeadlineExceeded) && errors.Is(conn.LastError(), nats.ErrPermissionViolation):
			return errors.New("streams are missing, which this user may not create: run `belay admin init`, or start dispatch")
		case errors.Is(err, nats.ErrNoResponders):
			return fmt.Errorf("%w: is JetStream enabled? Start nats-server with -js", err)
		}
		return err
	})
	return b, err
}

// Over returns a Bus for a client, which creates nothing and logs nothing.
func Over(js jetstream.JetStream) *Bus {
	return &Bus{Conn: js.Conn(), JS: js, log: slog.New(slog.DiscardHandler), shredding: semaphore.NewWeighted(1)}
}

// Message encodes v as the services do.
func Message(subject string, v any) (*nats.Msg, error) {
	body, err := contracts.MessagePack.Marshal(v)
	return &nats.Msg{Subject: subject, Header: nats.Header{}, Data: body}, err
}

// Publish stores a message, and returns its sequence. A lost answer costs Timeout:
// the library alone would wait until the deadline of ctx, however far off that is.
func (b *Bus) Publish(ctx context.Context, msg *nats.Msg, opts ...jetstream.PublishOpt) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, times.Exchange)
	defer cancel()
	ack, err := b.JS.PublishMsg(ctx, msg, opts...)
	if err != nil {
		return 0, err
	}
	return ack.Sequence, nil
}

// Store puts v in the stream that listens on subject.
func (b *Bus) Store(ctx context.Context, subject string, v any) error {
	msg, err := Message(subject, v)
	if err == nil {
		_, err = b.Publish(ctx, msg)
	}
	return err
}

// Issue puts v in a stream that keeps one message for each subject, unless it is
// there already.
func (b *Bus) Issue(ctx context.Context, subject string, v any) error {
	if err := b.Store(ctx, subject, v); !IsSubjectFull(err) {
		return err
	}
	return nil
}

// Withdraw removes a work queue's items on the subjects that match filter, one by one.
// A purge of an item that a consumer holds can move that consumer's ack floor past the
// other items that it holds. nats-server then never delivers those again.
func (b *Bus) Withdraw(ctx context.Context, queue, filter string) error {
	for after := uint64(0); ; {
		item, err := b.Next(ctx, queue, filter, after)
		if item == nil || err != nil {
			return err
		}
		if err := b.Remove(ctx, queue, item.Sequence); err != nil {
			return err
		}
		after = item.Sequence
	}
}

// Purge removes a stream's messages on the subjects that match filter. For a part of a
// work queue, use Withdraw.
func (b *Bus) Purge(ctx context.Context, stream, filter string) error {
	s, err := b.JS.Stream(ctx, stream)
	if err != nil {
		return err
	}
	return s.Purge(ctx, jetstream.WithPurgeSubject(filter))
}
