package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
)

// visit is Forward's stay in one environment, in the steps that wire.ForwardRequest describes.
type visit struct {
	line                       *line
	node, subject, child, name string
	// lasts ends with it.
	lasts context.Context
	end   context.CancelFunc
	// opened counts its connections.
	opened atomic.Uint64
}

func (v *visit) ask(ctx context.Context, request wire.ForwardRequest) (reply wire.ForwardReply, err error) {
	request.Child, request.Visit = v.child, v.name
	body, err := v.line.request(ctx, v.subject, request)
	if errors.Is(err, nats.ErrNoResponders) {
		return reply, fmt.Errorf("%w: check that node %s runs, with credentials of this release", ErrUnavailable, v.node)
	}
	if err == nil {
		err = contracts.Unmarshal(body, &reply)
	}
	switch {
	case err != nil, reply.Fault == "":
	case reply.Fault == wire.ForwardGone:
		err = ErrNoEnvironment
	case reply.Fault == wire.ForwardVacant:
		err = ErrNoListener
	default:
		err = contracts.Refuse(contracts.CodeUnsupported, "%s", reply.Detail)
	}
	return reply, err
}

// stay keeps the visit going, and returns why it has ended.
func (v *visit) stay() (err error) {
	defer v.leave()
	for err == nil {
		_, err = v.ask(v.lasts, wire.ForwardRequest{Op: wire.ForwardStay})
	}
	return err
}

// leave waits only briefly, as the node would also notice by itself.
func (v *visit) leave() {
	v.end()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(v.lasts), times.Repeat)
	defer cancel()
	_, _ = v.ask(ctx, wire.ForwardRequest{Op: wire.ForwardDetach})
}

func (v *visit) open(port uint16) (number uint64, err error) {
	number = v.opened.Add(1)
	_, err = v.ask(v.lasts, wire.ForwardRequest{Op: wire.ForwardOpen, Conn: number, Port: port})
	if errors.Is(err, ErrUnavailable) { // It may be only the answer that was lost.
		go v.close(number, false)
	}
	return number, err
}

// close is repeated until the node has heard it, or the visit is over.
func (v *visit) close(number uint64, whole bool) {
	for {
		_, err := v.ask(v.lasts, wire.ForwardRequest{Op: wire.ForwardClose, Conn: number, End: whole})
		if !errors.Is(err, ErrUnavailable) || retry.Pause(v.lasts, times.Repeat) != nil {
			return
		}
	}
}

// carry copies in both directions, and closes local. It reports whether both came to their ends.
func (v *visit) carry(number uint64, local net.Conn) (whole bool) {
	ctx, abort := context.WithCancel(v.lasts)
	defer abort()
	spare := context.AfterFunc(ctx, func() { reset(local) })
	var up error
	var sending sync.WaitGroup
	sending.Go(func() {
		up = v.send(ctx, number, local)
		// A server that takes no more may still have answered, as it does to an upload that is too large.
		if up != nil && !refusedAs(up, contracts.CodeUnsupported) {
			abort()
		}
	})
	down := v.receive(ctx, number, local)
	if down != nil {
		abort()
	}
	sending.Wait()
	if spare() {
		_ = local.Close()
	}
	return up == nil && down == nil
}

func (v *visit) send(ctx context.Context, number uint64, local io.Reader) error {
	request := wire.ForwardRequest{Op: wire.ForwardWrite, Conn: number}
	for buffer := make([]byte, wire.ForwardChunk); !request.End; {
		n, err := local.Read(buffer)
		request.Data, request.End = buffer[:n], errors.Is(err, io.EOF)
		if err != nil && !request.End {
			return err
		}
		for due := true; due; due = len(request.Data) > 0 {
			reply, err := v.ask(ctx, request)
			if err != nil {
				return err
			}
			written := min(max(reply.Written, 0), len(request.Data))
			request.Data, request.Offset = request.Data[written:], request.Offset+int64(written)
		}
	}
	return nil
}

func (v *visit) receive(ctx context.Context, number uint64, local net.Conn) error {
	for request := (wire.ForwardRequest{Op: wire.ForwardRead, Conn: number}); ; {
		reply, err := v.ask(ctx, request)
		if err == nil && len(reply.Data) > 0 {
			_, err = local.Write(reply.Data)
		}
		if err != nil {
			return err
		}
		request.Offset += int64(len(reply.Data))
		if !reply.End {
			continue
		}
		if half, ok := local.(interface{ CloseWrite() error }); ok {
			return half.CloseWrite()
		}
		return local.Close()
	}
}

// reset ends a connection so that its peer cannot take a part for all of it.
func reset(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}

// line makes requests whose answers come outside the project's inboxes. Every viewer may listen
// to those, and so would hear what is forwarded to the admin.
type line struct {
	conn    *nats.Conn
	inbox   string
	answers *nats.Subscription
	asked   atomic.Uint64
	// waiting maps the reply subject of each request to a channel.
	waiting sync.Map
}

func newLine(conn *nats.Conn) (l *line, err error) {
	l = &line{conn: conn, inbox: wire.ForwardInbox + "." + NewID() + "."}
	l.answers, err = conn.Subscribe(l.inbox+"*", func(msg *nats.Msg) {
		if answered, ok := l.waiting.LoadAndDelete(msg.Subject); ok {
			answered.(chan *nats.Msg) <- msg
		}
	})
	return l, err
}

func (l *line) close() { _ = l.answers.Unsubscribe() }

// request returns nats.ErrNoResponders also if no answer comes in time.
func (l *line) request(ctx context.Context, subject string, body any) ([]byte, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	msg, err := bus.Message(subject, body)
	if err != nil {
		return nil, err
	}
	msg.Reply = l.inbox + strconv.FormatUint(l.asked.Add(1), 10)
	answered := make(chan *nats.Msg, 1)
	l.waiting.Store(msg.Reply, answered)
	defer l.waiting.Delete(msg.Reply)
	if err := l.conn.PublishMsg(msg); err != nil && !errors.Is(err, nats.ErrReconnectBufExceeded) {
		return nil, err
	}
	ctx, cancel := awake.WithTimeoutCause(ctx, times.ForwardHold+times.Exchange, nats.ErrNoResponders)
	defer cancel()
	select {
	case answer := <-answered:
		if len(answer.Data) == 0 { // It is the server's word that no one listens.
			return nil, nats.ErrNoResponders
		}
		return answer.Data, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
