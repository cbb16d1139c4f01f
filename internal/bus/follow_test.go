package bus_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/natstest"
)

// follower follows a journal, of which it has seen the first message.
type follower struct {
	*bus.Bus
	seen     chan uint64
	consumer string
}

func startFollower(t *testing.T) follower {
	t.Helper()
	f := follower{Bus: natstest.Bus(t, natstest.Server(t)), seen: make(chan uint64, 16)}
	first := make(chan string, 1)
	background(t, func(ctx context.Context) error {
		return f.Follow(ctx, contracts.StreamEvents, contracts.EventsSubject(ref), 0, func(_ jetstream.Msg, meta *jetstream.MsgMetadata) error {
			if meta.Sequence.Stream == 1 {
				first <- meta.Consumer
			} else {
				f.seen <- meta.Sequence.Stream
			}
			return nil
		})
	})
	f.add(t)
	f.consumer = receive(t, first)
	return f
}

func (f follower) add(t *testing.T) uint64 {
	t.Helper()
	seq, err := f.Publish(t.Context(), &nats.Msg{Subject: contracts.EventsSubject(ref)})
	require.NoError(t, err)
	return seq
}

func TestFollowGoesOnAfterItsConsumerIsDeleted(t *testing.T) {
	f := startFollower(t)
	require.NoError(t, f.JS.DeleteConsumer(t.Context(), contracts.StreamEvents, f.consumer))
	require.Equal(t, f.add(t), receive(t, f.seen))
}

func TestFollowFetchesAMessageAgainThatWentAstray(t *testing.T) {
	f := startFollower(t)
	astray := make(chan *nats.Msg, 1)
	sub, err := f.Conn.ChanSubscribe(f.Conn.NewInbox(), astray)
	require.NoError(t, err)
	// The server serves the pulls of one consumer in turn.
	next := fmt.Sprintf("$JS.API.CONSUMER.MSG.NEXT.%s.%s", contracts.StreamEvents, f.consumer)
	require.NoError(t, f.Conn.PublishRequest(next, sub.Subject, []byte(`{"batch": 1}`)))
	for taken := false; !taken; {
		seq := f.add(t)
		select {
		case <-astray:
			taken = true
		case seen := <-f.seen:
			require.Equal(t, seq, seen)
		}
	}

	last := f.add(t)
	require.Equal(t, last-1, receive(t, f.seen))
	require.Equal(t, last, receive(t, f.seen))
}
