package forward

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/natstest"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/pkg/client"
)

var seat = wire.Seat{Ref: contracts.Ref{Project: "p", Thread: "t"}}

func listen(t *testing.T) *net.TCPListener {
	t.Helper()
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// forwarding is the public client, a real NATS server, and a node's door to a server of the test's.
type forwarding struct {
	t             *testing.T
	doors         Doors
	door          *Door
	node          *nats.Conn
	local, server *net.TCPListener
	news          chan error
	leave         context.CancelFunc
}

func start(t *testing.T) *forwarding {
	t.Helper()
	t.Parallel()
	url := natstest.Server(t)
	f := &forwarding{t: t, local: listen(t), server: listen(t), news: make(chan error, 16)}
	var err error
	f.node, err = nats.Connect(url)
	require.NoError(t, err)
	t.Cleanup(f.node.Close)
	_, err = f.doors.Serve(f.node, "n1")
	require.NoError(t, err)
	_, err = f.node.Subscribe(contracts.APISubject(seat.Ref, contracts.VerbGet), func(msg *nats.Msg) {
		answer, _ := bus.Message(msg.Reply, contracts.Thread{Summary: contracts.Summary{Node: "n1"}})
		_ = f.node.PublishMsg(answer)
	})
	require.NoError(t, errors.Join(err, f.node.Flush()))
	f.door = f.doors.Open(seat, f.dial)

	c, err := client.Connect(url, seat.Project)
	require.NoError(t, err)
	var ctx context.Context
	ctx, f.leave = context.WithCancel(t.Context())
	done := make(chan error)
	go func() {
		done <- c.Forward(ctx, client.Forwarding{Thread: seat.Thread, Port: 3000, Notify: func(err error) { f.news <- err }}, f.local)
	}()
	t.Cleanup(func() {
		assert.ErrorIs(t, <-done, context.Canceled)
		c.Close()
	})
	f.requireAttached()
	return f
}

func (f *forwarding) dial(ctx context.Context, port int) (net.Conn, error) {
	assert.Equal(f.t, 3000, port)
	return new(net.Dialer).DialContext(ctx, "tcp", f.server.Addr().String())
}

func (f *forwarding) requireAttached() {
	f.t.Helper()
	require.NoError(f.t, <-f.news)
	trial, err := f.server.Accept()
	require.NoError(f.t, err)
	require.NoError(f.t, trial.Close())
}

func (f *forwarding) connect() (near, far *net.TCPConn) {
	f.t.Helper()
	near, err := net.DialTCP("tcp4", nil, f.local.Addr().(*net.TCPAddr))
	require.NoError(f.t, err)
	far, err = f.server.AcceptTCP()
	require.NoError(f.t, err)
	f.t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return near, far
}

func requireReset(t *testing.T, conn net.Conn) {
	t.Helper()
	_, err := io.ReadAll(conn)
	require.ErrorIs(t, err, syscall.ECONNRESET)
}

func random(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.Read(data)
	return data
}

func TestManyConnectionsCarryTheirOwnBytesBothWays(t *testing.T) {
	f := start(t)
	var all sync.WaitGroup
	for i := range 100 {
		near, far := f.connect()
		sent := random(i * i * 53)
		all.Go(func() {
			_, err := io.Copy(far, struct{ io.Reader }{far})
			assert.NoError(t, errors.Join(err, far.CloseWrite()))
		})
		all.Go(func() {
			_, err := near.Write(sent)
			assert.NoError(t, errors.Join(err, near.CloseWrite()))
		})
		all.Go(func() {
			echoed, err := io.ReadAll(near)
			assert.NoError(t, err)
			assert.True(t, bytes.Equal(sent, echoed), "connection %d", i)
		})
	}
	all.Wait()
}

func TestEitherSideCanGoOnAfterTheOtherHasFinished(t *testing.T) {
	f := start(t)
	for _, serverFirst := range []bool{false, true} {
		first, second := f.connect()
		if serverFirst {
			first, second = second, first
		}
		for _, pair := range [][2]*net.TCPConn{{first, second}, {second, first}} {
			_, err := fmt.Fprint(pair[0], "words")
			require.NoError(t, errors.Join(err, pair[0].CloseWrite()))
			got, err := io.ReadAll(pair[1])
			require.NoError(t, err)
			require.Equal(t, "words", string(got))
		}
	}
}

func TestAReaderThatStallsHoldsUpItsWriterAndLosesNothing(t *testing.T) {
	f := start(t)
	near, far := f.connect()
	block := random(1 << 20)
	var both sync.WaitGroup
	for _, pair := range [][2]*net.TCPConn{{near, far}, {far, near}} {
		both.Go(func() {
			// It stalls for longer than the node holds a request, so that one is answered in part.
			written, err := 0, error(nil)
			for n := 0; err == nil && written < 256<<20; written += n {
				_ = pair[0].SetWriteDeadline(time.Now().Add(times.ForwardHold + times.Repeat))
				n, err = pair[0].Write(block)
			}
			assert.ErrorIs(t, err, os.ErrDeadlineExceeded, "no buffer takes that much")
			assert.NoError(t, pair[0].CloseWrite())
			got, err := io.ReadAll(pair[1])
			assert.NoError(t, err)
			assert.True(t, bytes.Equal(bytes.Repeat(block, written>>20+1)[:written], got))
		})
	}
	both.Wait()
}

func TestAResetIsPassedOn(t *testing.T) {
	f := start(t)
	near, far := f.connect()
	require.NoError(t, errors.Join(far.SetLinger(0), far.Close()))
	requireReset(t, near)
	near, far = f.connect()
	require.NoError(t, errors.Join(near.SetLinger(0), near.Close()))
	requireReset(t, far)
}

func TestAForwardOutlastsItsEnvironmentAndItsConnectionsDoNot(t *testing.T) {
	f := start(t)
	near, _ := f.connect()
	f.door.Close()
	requireReset(t, near)
	require.ErrorIs(t, <-f.news, client.ErrNoEnvironment)

	f.door = f.doors.Open(seat, f.dial)
	f.requireAttached()
	_, far := f.connect()
	require.True(t, f.door.Visited())
	f.leave()
	requireReset(t, far)
	for f.door.Visited() {
		<-f.door.Changed()
	}
}

func TestAPortWithNoListenerIsNamed(t *testing.T) {
	f := start(t)
	require.NoError(t, f.server.Close())
	if near, err := net.DialTCP("tcp4", nil, f.local.Addr().(*net.TCPAddr)); err == nil {
		defer near.Close()
		requireReset(t, near)
	}
	require.ErrorIs(t, <-f.news, client.ErrNoListener)
}

func TestANodeThatHasVanishedEndsTheConnection(t *testing.T) {
	f := start(t)
	near, _ := f.connect()
	f.node.Close()
	_, err := near.Write([]byte("anyone?"))
	require.NoError(t, err)
	requireReset(t, near)
}

// step sends one request of the visit "v" straight to the doors.
func step(t *testing.T, doors *Doors, ref contracts.Ref, request wire.ForwardRequest) (wire.ForwardReply, error) {
	t.Helper()
	request.Visit = "v"
	body, err := contracts.MessagePack.Marshal(request)
	require.NoError(t, err)
	return doors.answer(ref, body)
}

func TestALostOrRepeatedMessageEndsTheConnection(t *testing.T) {
	f := start(t)
	must := func(request wire.ForwardRequest) {
		_, err := step(t, &f.doors, seat.Ref, request)
		require.NoError(t, err)
	}
	must(wire.ForwardRequest{Op: wire.ForwardAttach})
	_, err := step(t, &f.doors, contracts.Ref{Project: "other", Thread: seat.Thread}, wire.ForwardRequest{Op: wire.ForwardOpen, Port: 3000})
	require.ErrorIs(t, err, errGone)
	for i, wrong := range []wire.ForwardRequest{
		{Op: wire.ForwardWrite, Offset: 0, Data: []byte("ab")}, {Op: wire.ForwardWrite, Offset: 4, Data: []byte("ef")}, {Op: wire.ForwardRead, Offset: 1},
	} {
		wrong.Conn = uint64(i)
		must(wire.ForwardRequest{Op: wire.ForwardOpen, Conn: wrong.Conn, Port: 3000})
		far, err := f.server.Accept()
		require.NoError(t, err)
		defer far.Close()
		must(wire.ForwardRequest{Op: wire.ForwardWrite, Conn: wrong.Conn, Data: []byte("ab")})
		_, err = step(t, &f.doors, seat.Ref, wrong)
		require.ErrorIs(t, err, errOutOfStep)
		got, err := io.ReadAll(far)
		require.ErrorIs(t, err, syscall.ECONNRESET)
		require.Equal(t, "ab", string(got))
	}
}

func TestAClientThatFallsSilentStopsCounting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var doors Doors
		var closed atomic.Bool
		door := doors.Open(seat, func(context.Context, int) (net.Conn, error) {
			near, far := net.Pipe()
			go func() { _, _ = io.Copy(io.Discard, far); closed.Store(true) }()
			return near, nil
		})
		for _, op := range []wire.ForwardOp{wire.ForwardAttach, wire.ForwardOpen} {
			_, err := step(t, &doors, seat.Ref, wire.ForwardRequest{Op: op})
			require.NoError(t, err)
		}
		<-door.Changed()
		for range 3 * times.ForwardLease / times.ForwardHold {
			_, err := step(t, &doors, seat.Ref, wire.ForwardRequest{Op: wire.ForwardStay})
			require.NoError(t, err)
		}
		silent := time.Now()
		<-door.Changed()
		synctest.Wait()
		assert.False(t, door.Visited())
		assert.True(t, closed.Load())
		assert.LessOrEqual(t, time.Since(silent), times.ForwardLease)
	})
}
