package api_test

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/api"
	"github.com/belay-run/belay/internal/natstest"
)

func TestASlowQueryIsNotWorkedOnAgainForItsRepeats(t *testing.T) {
	conn := natstest.Bus(t, natstest.Server(t)).Conn
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var slow atomic.Int32
	begun := make(chan struct{}, 3)
	endpoint := api.Endpoint{Name: "project", Subject: "belay.project.*.*", Handle: func(ctx context.Context, c api.Call) (any, error) {
		if c.Verb == "slow" {
			slow.Add(1)
			begun <- struct{}{}
			<-ctx.Done()
		}
		return "done", nil
	}}
	ready, ended := make(chan struct{}), make(chan error)
	go func() {
		ended <- api.Serve(ctx, conn, slog.New(slog.DiscardHandler), "belay", func() { close(ready) }, endpoint)
	}()
	<-ready

	// The first to arrive is a repeat too, as when a frozen replica has the original.
	query := &nats.Msg{Subject: "belay.project.web.slow", Reply: conn.NewInbox(), Header: nats.Header{contracts.HeaderRepeat: {"true"}}}
	for range 3 {
		require.NoError(t, conn.PublishMsg(query))
	}
	// This one is taken after them.
	_, err := conn.Request("belay.project.web.quick", nil, 30*time.Second)
	require.NoError(t, err)

	<-begun
	stop()
	require.NoError(t, <-ended)
	require.EqualValues(t, 1, slow.Load())
}

func TestQueriesThatFindEverySlotTakenAreRefusedAndHoldUpNoCommand(t *testing.T) {
	conn := natstest.Bus(t, natstest.Server(t)).Conn
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	endpoint := api.Endpoint{
		Name: "thread", Subject: "belay.api.*.>", AtOnce: func(c api.Call) bool { return c.Verb == contracts.VerbStop },
		Handle: func(ctx context.Context, c api.Call) (any, error) {
			if c.Verb == contracts.VerbGet {
				<-ctx.Done()
			}
			return "done", nil
		},
	}
	ready, ended := make(chan struct{}), make(chan error)
	go func() {
		ended <- api.Serve(ctx, conn, slog.New(slog.DiscardHandler), "belay", func() { close(ready) }, endpoint)
	}()
	<-ready

	inbox := conn.NewInbox()
	answers, err := conn.SubscribeSync(inbox + ".*")
	require.NoError(t, err)
	for n := range 100 {
		require.NoError(t, conn.PublishRequest("belay.api.web.main.get", fmt.Sprint(inbox, ".", n), nil))
	}
	_, err = conn.Request("belay.api.web.main.stop", nil, 30*time.Second)
	require.NoError(t, err)
	answer, err := answers.NextMsg(30 * time.Second)
	require.NoError(t, err)
	require.Contains(t, string(answer.Data), `"code":"busy"`)

	stop()
	require.NoError(t, <-ended)
}
