package forward

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
)

var errOutOfStep = errors.New("a message of the connection was lost or repeated")

// connection leads to the agent's port. The node reads it only when asked, and keeps none of its bytes.
type connection struct {
	conn    net.Conn
	in, out direction
	// buffer belongs to whoever has in's turn.
	buffer []byte
}

// direction is locked for as long as a request works on it.
type direction struct {
	sync.Mutex
	passed int64
}

// turn ends the connection unless the request is the one that comes next. Otherwise the caller unlocks d.
func (c *connection) turn(d *direction, offset int64) error {
	if d.TryLock() {
		if d.passed == offset {
			return nil
		}
		d.Unlock()
	}
	c.close(false)
	return errOutOfStep
}

func (c *connection) read(request wire.ForwardRequest) (wire.ForwardReply, error) {
	if err := c.turn(&c.in, request.Offset); err != nil {
		return wire.ForwardReply{}, err
	}
	defer c.in.Unlock()
	if c.buffer == nil {
		c.buffer = make([]byte, wire.ForwardChunk)
	}
	_ = c.conn.SetReadDeadline(time.Now().Add(times.ForwardHold)) // The read fails too.
	n, err := c.conn.Read(c.buffer)
	c.in.passed += int64(n)
	reply := wire.ForwardReply{Data: bytes.Clone(c.buffer[:n]), End: errors.Is(err, io.EOF)}
	if reply.End || errors.Is(err, os.ErrDeadlineExceeded) {
		err = nil
	}
	return reply, err
}

func (c *connection) write(request wire.ForwardRequest) (reply wire.ForwardReply, err error) {
	if err := c.turn(&c.out, request.Offset); err != nil {
		return reply, err
	}
	defer c.out.Unlock()
	_ = c.conn.SetWriteDeadline(time.Now().Add(times.ForwardHold)) // The write fails too.
	if len(request.Data) > 0 {
		reply.Written, err = c.conn.Write(request.Data)
		c.out.passed += int64(reply.Written)
	}
	switch tcp, isTCP := c.conn.(*net.TCPConn); {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return reply, nil
	case err == nil && request.End && isTCP:
		return reply, tcp.CloseWrite()
	}
	return reply, err
}

// close resets a connection that is not whole, or the agent's server would take a part for all of it.
func (c *connection) close(whole bool) {
	if tcp, isTCP := c.conn.(*net.TCPConn); isTCP && !whole {
		_ = tcp.SetLinger(0)
	}
	_ = c.conn.Close()
}
