package dispatch

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/dispatch/internal/queue"
	"github.com/belay-run/belay/services/dispatch/internal/replicas"
)

const (
	inboxConsumer = "dispatch"
	// noticeVerb ends the direct subject on which a replica passes a notice on.
	noticeVerb = "stored"

	anySource wire.Source = "*"
)

// inbox takes the stored input to the families' queues.
//
// Its consumer delivers each message to any replica, and after a failover in any order.
// So a delivery only gives notice that a family has input. The replica that has the family
// reads that from the stream, oldest first, which keeps a publisher's order whatever was
// delivered, lost or repeated. A notice is repeated until its message is decided.
type inbox struct {
	bus    *bus.Bus
	log    *slog.Logger
	group  *replicas.Group
	queues *queue.Set
	memos  memos
	// take decides an input, and reports whether a journal has its outcome.
	take func(context.Context, envelope) (recorded bool, err error)

	mu sync.Mutex
	// latest has the sequence of each family's last notice that waits in its queue.
	latest map[contracts.Ref]uint64
}

// notice says that a family has stored input up to a message.
type notice struct {
	position
	// Ack is the subject that acks the message. It is empty if no one has had it delivered.
	Ack string `json:"ack"`
}

// position names a message. The time tells it from another with its sequence, in an inbox
// that has lost its end or was made anew.
type position struct {
	Seq  uint64    `json:"seq"`
	Time time.Time `json:"time"`
}

func (in *inbox) run(ctx context.Context) error {
	// A replica that dies or freezes takes this many deliveries with it, until they are repeated.
	const batch = 64
	consumer, err := in.consumer(ctx)
	if err != nil {
		return err
	}
	deliver := func(msg jetstream.Msg) error { return in.deliver(ctx, msg) }
	return in.bus.Own(ctx, consumer, deliver, jetstream.PullMaxMessages(batch))
}

// consumer removes any other, such as those of an earlier release, as a work queue allows
// only one for each subject. That leaves their messages in the stream.
func (in *inbox) consumer(ctx context.Context) (consumer jetstream.Consumer, err error) {
	err = retry.Do(ctx, in.log, "create the inbox's consumer", func() error {
		stream, err := in.bus.JS.Stream(ctx, contracts.StreamInbox)
		if err != nil {
			return err
		}
		names := stream.ConsumerNames(ctx)
		for name := range names.Name() {
			if name != inboxConsumer {
				_ = stream.DeleteConsumer(ctx, name) // If it stays, the next step fails.
			}
		}
		consumer, err = stream.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{
			Durable: inboxConsumer, AckWait: times.Failover, MaxAckPending: -1,
		})
		return errors.Join(err, names.Err())
	})
	return consumer, err
}

func (in *inbox) deliver(ctx context.Context, msg jetstream.Msg) error {
	meta, err := msg.Metadata()
	if err != nil {
		return err
	}
	e := storedEnvelope(&bus.Stored{
		Subject: msg.Subject(), Sequence: meta.Sequence.Stream, Time: meta.Timestamp, Header: msg.Headers(), Data: msg.Data(),
	})
	n := notice{position{meta.Sequence.Stream, meta.Timestamp}, msg.Reply()}
	switch {
	case e.misaddressed != nil: // It belongs to no family, and so has no order.
		in.queues.Add(contracts.Ref{}, queue.Job{Key: e.id, Kind: "stray", Bytes: len(e.body), Run: func() {
			if _, err := in.take(ctx, e); err == nil {
				_ = msg.Ack() // Without the ack it comes back.
			}
		}})
	case in.group.Has(e.ref):
		in.notify(ctx, e.ref, n)
	default:
		passed, err := bus.Message(wire.DirectSubject(wire.FromSweep, e.ref, noticeVerb), n)
		if err != nil {
			return err
		}
		_ = in.bus.Conn.PublishMsg(passed) // If it is lost, the delivery is repeated.
	}
	return nil
}

// notify has a family's stored input decided in its queue.
func (in *inbox) notify(ctx context.Context, ref contracts.Ref, n notice) {
	if !strings.HasPrefix(n.Ack, "$JS.ACK.") {
		return
	}
	in.mu.Lock()
	covered := n.Seq < in.latest[ref]
	if !covered {
		in.latest[ref] = n.Seq
	}
	in.mu.Unlock()
	// The later notice covers this one, here and after a failover. If all of a long
	// backlog were delivered again and again, other families' notices would wait behind it.
	if covered {
		_ = in.bus.Conn.Publish(n.Ack, fmt.Appendf(nil, `-NAK {"delay": %d}`, quietFor))
		return
	}
	in.queues.Add(ref, queue.Job{Key: strconv.FormatUint(n.Seq, 10), Run: func() {
		_ = in.drain(ctx, ref, n) // It fails only when this replica ends.
		in.mu.Lock()
		defer in.mu.Unlock()
		if in.latest[ref] == n.Seq {
			delete(in.latest, ref)
		}
	}})
}

// quietFor is how long a notice is not repeated while a later one covers it.
const quietFor = 15 * time.Second

// end returns the family's last stored input from a source, or the zero position.
func (in *inbox) end(ctx context.Context, ref contracts.Ref, from wire.Source) (position, error) {
	last, err := in.bus.Last(ctx, contracts.StreamInbox, bus.FamilyInbox(ref, from))
	if last == nil {
		return position{}, err
	}
	return position{last.Sequence, last.Time}, nil
}

// catchUp decides a family's stored input up to an end. It runs in the family's queue.
func (in *inbox) catchUp(ctx context.Context, ref contracts.Ref, end position) error {
	if end.Seq == 0 {
		return nil
	}
	return in.drain(ctx, ref, notice{position: end})
}

// drain decides a family's stored input up to a notice's. It runs in the family's queue.
func (in *inbox) drain(ctx context.Context, ref contracts.Ref, n notice) error {
	// An ack takes a moment, in which the stream still has a message that is decided. So the
	// reading goes on after that, unless the notice is of another message that is no later, or
	// the server may have restarted and given the sequences out again.
	m, reconnects := in.memos.of(ref), in.bus.Conn.Stats().Reconnects
	taken := &m.taken
	if m.takenOn != reconnects || n.Seq < taken.Seq || n.Seq == taken.Seq && !n.Time.Equal(taken.Time) {
		m.takenOn = reconnects
		*taken = position{}
	}
	for taken.Seq < n.Seq {
		var next *bus.Stored
		err := retry.Do(ctx, in.log, "read the inbox", func() (err error) {
			next, err = in.bus.Next(ctx, contracts.StreamInbox, bus.FamilyInbox(ref, anySource), taken.Seq)
			return err
		})
		// Either another replica has decided the message, or this read is behind and the notice is repeated.
		if next == nil || next.Sequence > n.Seq {
			return err
		}
		recorded, err := in.take(ctx, storedEnvelope(next))
		if errors.Is(err, journal.ErrExists) {
			continue
		}
		if err != nil {
			return err
		}
		// A refusal that no journal has must be gone for certain. A Stop for a thread that
		// does not exist could otherwise be decided again, and hit the run of the next send.
		if !recorded || next.Sequence != n.Seq || n.Ack == "" {
			err := retry.Do(ctx, in.log, "remove input from the inbox", func() error {
				return in.bus.Remove(ctx, contracts.StreamInbox, next.Sequence)
			})
			if err != nil {
				return err
			}
		}
		*taken = position{next.Sequence, next.Time}
	}
	if n.Ack != "" {
		_ = in.bus.Conn.Publish(n.Ack, []byte("+ACK")) // Without it the notice is repeated, and decides nothing new.
	}
	return nil
}
