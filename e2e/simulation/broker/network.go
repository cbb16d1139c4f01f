package broker

import (
	"bytes"
	"errors"
	"io"
	"net"
	"slices"
	"time"
)

// Cable is one process's way to the broker, for each connection that it makes.
type Cable struct {
	// BeforeWrite is called before each thing that the process stores, acks or
	// tells another. It may cut the cable.
	BeforeWrite func(subject string)

	broker     *Broker
	conn       *conn
	stuckUntil time.Time
	severed    bool
}

// Cable returns a new one, for nats.InProcessServer.
func (b *Broker) Cable() *Cable { return &Cable{broker: b} }

// InProcessConn connects.
func (c *Cable) InProcessConn() (net.Conn, error) {
	if now := time.Now(); c.severed || now.Before(c.stuckUntil) || now.Before(c.broker.downUntil) {
		return nil, errors.New("connection refused")
	}
	c.conn = &conn{cable: c, readable: make(chan struct{}, 1), subs: map[string]*subscription{}}
	c.broker.conns = append(c.broker.conns, c.conn)
	c.conn.send([]byte(`INFO {"server_id":"simulated","version":"2.15.0","proto":1,"headers":true,"jetstream":true,"max_payload":1048576}` + "\r\n"))
	return c.conn, nil
}

// Stall holds up all traffic. What the process has sent arrives in the end, even
// if it has given the connection up by then. To the others, it seems frozen.
func (c *Cable) Stall(d time.Duration) { c.stuckUntil = time.Now().Add(d) }

// Cut breaks the connection, loses what is on its way, and refuses a new one for a while.
func (c *Cable) Cut(d time.Duration) {
	if c.Stall(d); c.conn != nil {
		c.conn.cut()
	}
}

// Sever is the death of the process. Nothing that it does from now on gets out.
func (c *Cable) Sever() {
	if c.severed = true; c.conn != nil {
		_ = c.conn.Close()
	}
}

// conn is a connection. Its exported methods are the client's end.
type conn struct {
	net.Conn // The client library needs no addresses.
	cable    *Cable
	up, down lane

	// partial is the start of what the client is writing.
	partial []byte
	subs    map[string]*subscription
	// gone is set once the broker has dropped the connection.
	gone bool

	inbox    bytes.Buffer
	readable chan struct{}
	closed   bool
}

// lane is one direction of a connection. It keeps its order.
type lane struct {
	queue  []func()
	freeAt time.Time
}

func (c *conn) carry(l *lane, arrive func()) {
	b := c.cable.broker
	// Whole milliseconds make messages arrive together, and so race.
	latency := time.Duration(b.dice.IntN(3)) * time.Millisecond
	if b.befalls(b.Odds.Delay, "delayed", "") {
		latency = b.upTo(3 * time.Second)
	}
	if at := time.Now().Add(latency); at.After(l.freeAt) {
		l.freeAt = at
	}
	l.queue = append(l.queue, arrive)
	b.at(l.freeAt, func() { c.advance(l) })
}

func (c *conn) advance(l *lane) {
	if time.Now().Before(c.cable.stuckUntil) {
		c.cable.broker.at(c.cable.stuckUntil, func() { c.advance(l) })
	} else if len(l.queue) > 0 {
		arrive := l.queue[0]
		l.queue = l.queue[1:]
		arrive()
	}
}

func (c *conn) send(frame []byte) {
	c.carry(&c.down, func() {
		c.inbox.Write(frame)
		c.signal()
	})
}

func (c *conn) cut() {
	c.up.queue, c.down.queue, c.closed = nil, nil, true
	c.signal()
	c.drop()
}

func (c *conn) drop() {
	b := c.cable.broker
	c.gone = true
	b.conns = slices.DeleteFunc(b.conns, func(other *conn) bool { return other == c })
	for sid := range c.subs {
		b.unsubscribe(c, sid)
	}
}

func (c *conn) signal() {
	select {
	case c.readable <- struct{}{}:
	default:
	}
}

func (c *conn) Read(p []byte) (int, error) {
	for !c.closed {
		if c.inbox.Len() > 0 {
			return c.inbox.Read(p)
		}
		<-c.readable
	}
	return 0, io.EOF
}

func (c *conn) Write(p []byte) (int, error) {
	c.partial = append(c.partial, p...)
	for {
		op, rest, complete := parse(c.partial)
		if complete && op.matters() && c.cable.BeforeWrite != nil {
			c.cable.BeforeWrite(op.message.Subject)
		}
		switch {
		case c.closed:
			return 0, io.ErrClosedPipe
		case !complete:
			return len(p), nil
		}
		c.partial = rest
		c.carry(&c.up, func() { c.cable.broker.obey(c, op) })
	}
}

func (c *conn) Close() error {
	if !c.closed {
		c.closed = true
		c.signal()
		c.carry(&c.up, c.drop)
	}
	return nil
}

func (*conn) SetDeadline(time.Time) error      { return nil }
func (*conn) SetWriteDeadline(time.Time) error { return nil }
func (*conn) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
