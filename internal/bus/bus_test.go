package bus_test

import (
	"context"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/natstest"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
)

var ref = contracts.Ref{Project: "p", Thread: "t"}

func TestIssueDoesNothingWhileTheItemIsOutstanding(t *testing.T) {
	b, ctx := natstest.Bus(t, natstest.Server(t)), t.Context()
	subject := wire.Work{Seat: wire.Seat{Ref: ref}, Run: "r1", Pool: "default"}.Subject()
	issue := func() uint64 {
		require.NoError(t, b.Issue(ctx, subject, "work"))
		stored, err := b.Last(ctx, contracts.StreamRuns, subject)
		require.NoError(t, err)
		return stored.Sequence
	}
	first := issue()
	require.Equal(t, first, issue())

	consumer, err := b.Consumer(ctx, contracts.StreamRuns, jetstream.ConsumerConfig{Durable: "node"})
	require.NoError(t, err)
	msg, err := consumer.Next()
	require.NoError(t, err)
	require.Equal(t, first, issue(), "it is taken, but not acked")

	// The server removes an item some time after it confirms the ack.
	require.NoError(t, msg.DoubleAck(ctx))
	require.Eventually(t, func() bool {
		stored, err := b.Last(ctx, contracts.StreamRuns, subject)
		return err == nil && stored == nil
	}, time.Minute, time.Millisecond)
	require.Greater(t, issue(), first)
}

func TestWithdrawingAnItemLeavesTheOthersToBeDeliveredAgain(t *testing.T) {
	b, ctx := natstest.Bus(t, natstest.Server(t)), t.Context()
	consumer, err := b.Consumer(ctx, contracts.StreamRuns, jetstream.ConsumerConfig{Durable: "node", FilterSubject: wire.NodeWork("n1") + ".>"})
	require.NoError(t, err)
	take := func(run string) jetstream.Msg {
		require.NoError(t, b.Issue(ctx, wire.Work{Seat: wire.Seat{Ref: ref}, Run: run, Node: "n1"}.Subject(), run))
		msg, err := consumer.Next()
		require.NoError(t, err)
		return msg
	}
	held, withdrawn := take("r1"), take("r2")
	require.NoError(t, b.Withdraw(ctx, contracts.StreamRuns, withdrawn.Subject()))
	require.NoError(t, take("r3").DoubleAck(ctx))

	require.NoError(t, held.Nak())
	again, err := consumer.Next(jetstream.FetchMaxWait(times.Exchange))
	require.NoError(t, err)
	require.Equal(t, held.Subject(), again.Subject())
	left, err := b.Last(ctx, contracts.StreamRuns, withdrawn.Subject())
	require.NoError(t, err)
	require.Nil(t, left)
}

func TestAFamilysInputSharesOnePartition(t *testing.T) {
	b, ctx := natstest.Bus(t, natstest.Server(t)), t.Context()
	storedAs := func(subject string) string {
		require.NoError(t, b.Store(ctx, subject, "input"))
		stored, err := b.Last(ctx, contracts.StreamInbox, ">")
		require.NoError(t, err)
		return stored.Subject
	}
	// The partition is part of the stored format, so it must never change.
	for _, source := range wire.Sources {
		require.Equal(t, "belay.inbox.1."+string(source)+".p.t.x", storedAs(wire.InboxSubject(source, ref, "x")))
	}
	require.False(t, strings.HasPrefix(storedAs("belay.cmd.p.u.x"), "belay.inbox.1."))
	require.Equal(t, "belay.cmd.p.a.b.send", storedAs("belay.cmd.p.a.b.send"))
}

func TestAFloodOfSendsLeavesRoomForAStop(t *testing.T) {
	b, ctx := natstest.Bus(t, natstest.Server(t)), t.Context()
	sends := contracts.CommandSubject(ref, contracts.VerbSend)
	for n := range bus.Backlog {
		require.NoError(t, b.Store(ctx, sends, n))
	}
	err := b.Store(ctx, sends, "one more")
	require.True(t, bus.IsSubjectFull(err), err)
	require.False(t, bus.IsConflict(err))

	oldest, err := b.Next(ctx, contracts.StreamInbox, ">", 0)
	require.NoError(t, err)
	require.EqualValues(t, 1, oldest.Sequence)
	require.NoError(t, b.Store(ctx, contracts.CommandSubject(ref, contracts.VerbStop), "stop"))
}

// toLatest dials whichever server was started last. Another process may take the port
// of one that has stopped.
type toLatest struct{ atomic.Pointer[server.Server] }

func (d *toLatest) Dial(string, string) (net.Conn, error) { return d.Load().InProcessConn() }

func TestFollowGoesOnAfterAServerRestart(t *testing.T) {
	var latest toLatest
	options := server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: t.TempDir(), NoSigs: true, NoLog: true}
	start := func() *server.Server {
		s, err := server.NewServer(options.Clone())
		require.NoError(t, err)
		s.Start()
		t.Cleanup(s.Shutdown)
		require.True(t, s.ReadyForConnections(time.Minute))
		latest.Store(s)
		return s
	}
	first := start()
	conn, err := nats.Connect(first.ClientURL(), nats.SetCustomDialer(&latest), nats.MaxReconnects(-1), nats.ReconnectWait(10*time.Millisecond))
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	b, err := bus.Open(t.Context(), conn, 1, slog.New(slog.DiscardHandler))
	require.NoError(t, err)

	subject, seen := contracts.EventsSubject(ref), make(chan uint64, 16)
	require.NoError(t, b.Store(t.Context(), subject, 1))
	require.NoError(t, b.Store(t.Context(), subject, 2))
	background(t, func(ctx context.Context) error {
		return b.Follow(ctx, contracts.StreamEvents, subject, 1, func(_ jetstream.Msg, meta *jetstream.MsgMetadata) error {
			seen <- meta.Sequence.Stream
			return nil
		})
	})
	require.EqualValues(t, 2, receive(t, seen))

	first.Shutdown()
	first.WaitForShutdown()
	other := natstest.Bus(t, start().ClientURL())
	for seq := 3; seq <= 4; seq++ {
		require.NoError(t, other.Store(t.Context(), subject, seq))
		require.EqualValues(t, seq, receive(t, seen))
	}
}

func TestReplicasNeedACluster(t *testing.T) {
	conn, err := nats.Connect(natstest.Server(t))
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	_, err = bus.Open(t.Context(), conn, 3, slog.New(slog.DiscardHandler))
	require.ErrorContains(t, err, "set nats.replicas to 1")
}
