package client_test

import (
	"context"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/natstest"
	"github.com/belay-run/belay/pkg/client"
)

func TestAWatchGetsATombstoneThatOvertakesItsQuery(t *testing.T) {
	ref := contracts.Ref{Project: "p", Thread: "t"}
	c, err := client.Connect(natstest.Server(t), ref.Project)
	require.NoError(t, err)
	defer c.Close()
	publish := func(subject string, header nats.Header, v any) {
		msg, err := bus.Message(subject, v)
		assert.NoError(t, err)
		msg.Header = header
		assert.NoError(t, c.Conn().PublishMsg(msg))
	}

	// In dispatch's place, this deletes the thread as the watch checks its first silence.
	var first string
	_, err = c.Conn().Subscribe(contracts.APISubject(ref, contracts.VerbEvents), func(query *nats.Msg) {
		if first == "" || first == query.Reply {
			first = query.Reply
			publish(query.Reply, nil, contracts.EventPage{Seq: 1})
			return
		}
		tombstone := contracts.Event{Seq: 2, Type: "thread.deleted", Data: &contracts.ThreadDeleted{}}
		publish(contracts.LiveSubject(ref), nil, contracts.Commit{Seq: 2, Events: []contracts.Event{tombstone}})
		publish(query.Reply, nats.Header{micro.ErrorCodeHeader: {string(contracts.CodeDeleted)}}, contracts.Receipt{Code: contracts.CodeDeleted})
	})
	require.NoError(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var got contracts.Event
	for got, err = range c.Watch(ctx, ref.Thread, 1) {
		break
	}
	require.NoError(t, err)
	require.IsType(t, &contracts.ThreadDeleted{}, got.Data)
}
