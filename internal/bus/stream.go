package bus

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/times"
)

// Stored is a message in a stream.
type Stored struct {
	Subject  string
	Sequence uint64
	Time     time.Time
	Header   nats.Header
	Data     []byte
}

// Last returns the latest message on subject, or nil.
func (b *Bus) Last(ctx context.Context, stream, subject string) (*Stored, error) {
	return b.read(ctx, stream, map[string]any{"last_by_subj": subject})
}

// Next returns the first message on subject after a stream sequence, or nil.
func (b *Bus) Next(ctx context.Context, stream, subject string, after uint64) (*Stored, error) {
	return b.read(ctx, stream, map[string]any{"next_by_subj": subject, "seq": after + 1})
}

// Each visits the messages of a stream that match filter.
func (b *Bus) Each(ctx context.Context, stream, filter string, visit func(*Stored)) error {
	_, err := b.walk(ctx, stream, filter, 0, func(stored *Stored) error {
		visit(stored)
		return nil
	})
	return err
}

// walk visits the messages that match filter after a stream sequence, and returns how far it got.
func (b *Bus) walk(
	ctx context.Context, stream, filter string, after uint64, visit func(*Stored) error,
) (uint64, error) {
	for {
		stored, err := b.Next(ctx, stream, filter, after)
		if stored == nil || err != nil {
			return after, err
		}
		if err := visit(stored); err != nil {
			return after, err
		}
		after = stored.Sequence
	}
}

// AwaitNone returns once a stream has no message on the subjects that match filter.
func (b *Bus) AwaitNone(ctx context.Context, stream, filter string) error {
	for {
		if left, err := b.Next(ctx, stream, filter, 0); left == nil {
			return err
		}
		if err := retry.Pause(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
}

// Subjects lists those of a stream's subjects that match filter and have a message.
func (b *Bus) Subjects(ctx context.Context, stream, filter string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute) // They come in pages.
	defer cancel()
	s, err := b.JS.Stream(ctx, stream)
	if err != nil {
		return nil, err
	}
	info, err := s.Info(ctx, jetstream.WithSubjectFilter(filter))
	if err != nil {
		return nil, err
	}
	return slices.Sorted(maps.Keys(info.State.Subjects)), nil
}

// read asks the stream's leader. The client library prefers a direct get where a
// stream allows one, as buckets do, and any replica may answer that, however far
// behind it is.
func (b *Bus) read(ctx context.Context, stream string, query map[string]any) (*Stored, error) {
	body, err := json.Marshal(query)
	if err != nil {
		return nil, err
	}
	found, err := b.call(ctx, "STREAM.MSG.GET."+stream, body)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", stream, err)
	}
	stored := &Stored{Subject: found.Subject, Sequence: found.Seq, Time: found.Time, Data: found.Data}
	if len(found.Header) > 0 {
		stored.Header, err = nats.DecodeHeadersMsg(found.Header)
	}
	return stored, err
}

// apiMessage is a stored message as JetStream's API spells it.
type apiMessage struct {
	Subject string    `json:"subject"`
	Seq     uint64    `json:"seq"`
	Time    time.Time `json:"time"`
	Header  []byte    `json:"hdrs"`
	Data    []byte    `json:"data"`
}

// call makes a request of JetStream's API, and returns the message in the answer, if it has one.
// The client library would first ask for the stream's state, and would not keep the code of an error.
func (b *Bus) call(ctx context.Context, request string, body []byte) (apiMessage, error) {
	ctx, cancel := context.WithTimeout(ctx, times.Exchange)
	defer cancel()
	reply, err := b.Conn.RequestWithContext(ctx, jetstream.DefaultAPIPrefix+request, body)
	if err != nil {
		return apiMessage{}, err
	}
	var answer struct {
		Error   *jetstream.APIError `json:"error"`
		Message apiMessage          `json:"message"`
	}
	if err := json.Unmarshal(reply.Data, &answer); err != nil || answer.Error == nil {
		return answer.Message, err
	}
	return apiMessage{}, answer.Error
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

// Withdraw removes a work queue's items on the subjects that match filter, one by one.
// A purge of an item that a consumer holds can move that consumer's ack floor past the
// other items that it holds. nats-server then never delivers those again.
func (b *Bus) Withdraw(ctx context.Context, queue, filter string) error {
	_, err := b.walk(ctx, queue, filter, 0, func(item *Stored) error { return b.Remove(ctx, queue, item.Sequence) })
	return err
}

// Shred removes a stream's messages on the subjects that match filter, as ShredMsg does.
func (b *Bus) Shred(ctx context.Context, stream, filter string) error {
	_, err := b.walk(ctx, stream, filter, 0, func(msg *Stored) error { return b.ShredMsg(ctx, stream, msg.Sequence) })
	return err
}

// ShredMsg removes a message, if it is there, and has the servers overwrite it. A message
// that is purged or plainly deleted stays in its block file, and no request can reach it
// any more. So nothing that may have a user's text is removed in those ways.
func (b *Bus) ShredMsg(ctx context.Context, stream string, seq uint64) error {
	return b.shredder.pace(ctx, func() error { return b.remove(ctx, stream, seq, `{"seq":%d}`) })
}

// Remove takes a message out of a work queue, if it is there, as an ack would.
func (b *Bus) Remove(ctx context.Context, queue string, seq uint64) error {
	return b.remove(ctx, queue, seq, `{"seq":%d,"no_erase":true}`)
}

func (b *Bus) remove(ctx context.Context, stream string, seq uint64, format string) error {
	if _, failed := b.call(ctx, "STREAM.MSG.DELETE."+stream, fmt.Appendf(nil, format, seq)); failed != nil {
		// The server has several ways to say that it lacks the message.
		if still, err := b.read(ctx, stream, map[string]any{"seq": seq}); still != nil || err != nil {
			return fmt.Errorf("remove message %d of %s: %w", seq, stream, failed)
		}
	}
	return nil
}

// shredder keeps shredding from starving a stream. A server rewrites a whole block to shred one
// message, and stores nothing else in the stream meanwhile. So callers take turns, and each
// rests for as long as its work took, which leaves other writers half of the time.
type shredder struct{ turn *semaphore.Weighted }

func newShredder() shredder { return shredder{semaphore.NewWeighted(1)} }

func (s shredder) pace(ctx context.Context, shred func() error) error {
	if err := s.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.turn.Release(1)
	began := time.Now()
	if err := shred(); err != nil {
		return err
	}
	return retry.Pause(ctx, min(time.Since(began), time.Second))
}
