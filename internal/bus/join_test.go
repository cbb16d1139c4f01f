package bus_test

import (
	"context"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/natstest"
)

// watched tells how each single pull of a consumer has failed.
type watched struct {
	jetstream.Consumer
	failed chan error
}

func (w watched) Next(opts ...jetstream.FetchOpt) (jetstream.Msg, error) {
	msg, err := w.Consumer.Next(opts...)
	select {
	case w.failed <- err:
	default:
	}
	return msg, err
}

func TestJoinPullsUntilItsConsumerIsThere(t *testing.T) {
	f := follower{Bus: natstest.Bus(t, natstest.Server(t))}
	config := jetstream.ConsumerConfig{Durable: "late"}
	consumer, err := f.Consumer(t.Context(), contracts.StreamEvents, config)
	require.NoError(t, err)
	require.NoError(t, f.JS.DeleteConsumer(t.Context(), contracts.StreamEvents, config.Durable))
	f.add(t)
	f.add(t)

	late, handled := watched{consumer, make(chan error, 2)}, make(chan string, 2)
	background(t, func(ctx context.Context) error {
		return f.Join(ctx, late, func(msg jetstream.Msg) error {
			handled <- msg.Subject()
			return msg.Ack()
		})
	})
	for range 2 {
		require.ErrorIs(t, receive(t, late.failed), nats.ErrNoResponders)
	}
	_, err = f.Consumer(t.Context(), contracts.StreamEvents, config)
	require.NoError(t, err)
	for range 2 {
		require.Equal(t, contracts.EventsSubject(ref), receive(t, handled))
	}
}
