package admission

import (
	"container/list"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	// Unadmitted is the number of connections that hold no slot: those that are idle, are still sending their headers,
	// or have not signed in. Past it, the oldest is closed.
	Unadmitted = 2048
	// IdleWithin is how long a connection may be idle.
	IdleWithin = 2 * time.Minute
	// MaxHeader is the size in bytes of a request's headers.
	MaxHeader = 64 << 10
)

// Guard sets the limits of a server that has its handler.
func Guard(server *http.Server) { guard(server, Unadmitted, Backlog) }

func guard(server *http.Server, mostUnadmitted, backlogSize int) {
	next := server.Handler
	waiting := &unadmitted{size: mostUnadmitted, conns: map[net.Conn]*connection{}}
	unsent := &backlog{left: backlogSize, sizes: map[*request]int{}}

	// The deadline of a body is put off for as long as that keeps coming.
	server.ReadTimeout, server.IdleTimeout, server.MaxHeaderBytes = PieceWithin, IdleWithin, MaxHeader
	// In HTTP/2, a request's own deadline cannot end a write to the connection.
	server.HTTP2 = &http.HTTP2Config{WriteByteTimeout: PieceWithin}
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		limitUnsent(transportOf(conn))
		return context.WithValue(ctx, connectionKey{}, waiting.add(conn))
	}
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		if state == http.StateClosed || state == http.StateHijacked {
			waiting.remove(conn)
		}
	}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		v, r := newRequest(w, r, unsent)
		defer v.end()
		v.connection.addSlots(0)
		next.ServeHTTP(v, r)
	})
}

// transportOf returns what is under TLS, whose own Close waits for the client.
func transportOf(conn net.Conn) net.Conn {
	if secure, ok := conn.(*tls.Conn); ok {
		return secure.NetConn()
	}
	return conn
}

// unadmitted has the connections that hold no slot, and closes the oldest when there is one too many.
// To stop accepting would let idle connections keep a Stop out.
type unadmitted struct {
	size int

	mu    sync.Mutex
	conns map[net.Conn]*connection
	byAge list.List
}

type connectionKey struct{}

// connection is one from a client. The lock of unadmitted guards it.
type connection struct {
	unadmitted *unadmitted
	conn       net.Conn
	// slots counts those that its requests hold or wait for. With none, it has a place.
	slots int
	place *list.Element
}

func (l *unadmitted) add(conn net.Conn) *connection {
	g := &connection{unadmitted: l, conn: conn}
	l.mu.Lock()
	l.conns[conn] = g
	l.mu.Unlock()
	g.addSlots(0)
	return g
}

func (l *unadmitted) remove(conn net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.forget(conn)
}

func (l *unadmitted) forget(conn net.Conn) {
	if g := l.conns[conn]; g != nil && g.place != nil {
		l.byAge.Remove(g.place)
	}
	delete(l.conns, conn)
}

// addSlots also makes a connection that has none the newest of the unadmitted.
func (g *connection) addSlots(n int) {
	l := g.unadmitted
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conns[g.conn] == nil {
		return
	}
	if g.place != nil {
		l.byAge.Remove(g.place)
	}
	g.slots, g.place = g.slots+n, nil
	if g.slots == 0 {
		g.place = l.byAge.PushBack(g.conn)
	}
	if l.byAge.Len() > l.size {
		oldest := l.byAge.Front().Value.(net.Conn)
		l.forget(oldest)
		go transportOf(oldest).Close() // It waits for the connection's reader.
	}
}

const (
	// Piece is the number of bytes for which a client is timed.
	Piece = 32 << 10
	// PieceWithin is how long it has to take or to send them, before it is dropped.
	PieceWithin = 10 * time.Second
	// StalledAfter is how long a client may take for a piece, before it keeps its slot
	// only while no one else wants that.
	StalledAfter = time.Second
	// Backlog is the size of all the answers that wait for their clients. Past it, the longest wait is dropped.
	Backlog = 64 << 20
)

var errDropped = errors.New("the client had stalled, and others needed the room")

type requestKey struct{}

// request wraps a ResponseWriter. It knows since when it has waited for
// its client, and can end that wait.
type request struct {
	http.ResponseWriter
	control    *http.ResponseController
	connection *connection
	backlog    *backlog
	cancel     context.CancelFunc
	// unread is set while an HTTP/1 body is in the way of the connection's next request.
	unread bool

	mu sync.Mutex
	// since is zero unless it waits.
	since          time.Time
	dropped, ended bool
}

func newRequest(w http.ResponseWriter, r *http.Request, b *backlog) (*request, *http.Request) {
	ctx, cancel := context.WithCancel(r.Context())
	v := &request{ResponseWriter: w, control: http.NewResponseController(w), backlog: b, cancel: cancel}
	v.connection = ctx.Value(connectionKey{}).(*connection)
	r = r.WithContext(context.WithValue(ctx, requestKey{}, v))
	if r.ContentLength != 0 {
		r.Body, v.unread = &body{ReadCloser: r.Body, request: v}, r.ProtoMajor == 1
	}
	return v, r
}

// WriteHeader does not let the server wait for the rest of a body before it sends a refusal.
func (v *request) WriteHeader(status int) {
	if v.unread {
		v.Header().Set("Connection", "close")
	}
	v.ResponseWriter.WriteHeader(status)
}

func (v *request) Write(p []byte) (written int, err error) {
	defer v.backlog.hold(v, len(p))()
	for more := true; more; more = err == nil && written < len(p) {
		err = v.send(func() error {
			n, err := v.ResponseWriter.Write(p[written:min(written+Piece, len(p))])
			written += n
			return err
		})
	}
	return written, err
}

// FlushError is for http.ResponseController.
func (v *request) FlushError() error { return v.send(v.control.Flush) }

func (v *request) send(write func() error) error {
	if err := v.waitSince(time.Now(), v.control.SetWriteDeadline); err != nil {
		return err
	}
	if err := write(); err != nil {
		return err
	}
	return v.waitSince(time.Time{}, v.control.SetWriteDeadline) // A stream may be quiet for long.
}

// waitSince begins a wait for the client, or with the zero time ends it.
func (v *request) waitSince(since time.Time, setDeadline func(time.Time) error) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.dropped {
		return errDropped
	}
	deadline := since
	v.since = since
	if !since.IsZero() {
		deadline = since.Add(PieceWithin)
	}
	return setDeadline(deadline)
}

// waited returns for how long the request has been waiting for its client.
func (v *request) waited(now time.Time) time.Duration {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.since.IsZero() {
		return 0
	}
	return now.Sub(v.since)
}

// drop makes the request's reads and writes fail, now and from now on.
func (v *request) drop() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.dropped || v.ended {
		return
	}
	v.dropped = true
	past := time.Unix(1, 0)
	_, _ = v.control.SetWriteDeadline(past), v.control.SetReadDeadline(past) // They fail if it is closed already.
	v.cancel()
}

// end leaves a deadline for what the server has buffered.
func (v *request) end() {
	_ = v.waitSince(time.Now(), v.control.SetWriteDeadline)
	v.mu.Lock()
	defer v.mu.Unlock()
	v.ended = true
	v.cancel()
}

// body times each piece, however many reads that takes.
type body struct {
	io.ReadCloser
	request *request
	// got and took are those of the current piece.
	got  int
	took time.Duration
	err  error
}

func (b *body) Read(p []byte) (n int, err error) {
	if b.err != nil { // After the end, a deadline would cancel the request.
		return 0, b.err
	}
	since := time.Now().Add(-b.took)
	if b.err = b.request.waitSince(since, b.request.control.SetReadDeadline); b.err != nil {
		return 0, b.err
	}
	n, b.err = b.ReadCloser.Read(p)
	b.got, b.took = b.got+n, time.Since(since)
	if b.got >= Piece {
		b.got, b.took = 0, 0
	}
	// The deadline stays, for the server reads on in a body that the handler has left.
	_ = b.request.waitSince(time.Time{}, func(time.Time) error { return nil })
	b.request.unread = b.request.unread && !errors.Is(b.err, io.EOF)
	return n, b.err
}

// backlog counts the bytes of the writes that are under way.
type backlog struct {
	mu    sync.Mutex
	left  int
	sizes map[*request]int
}

// hold makes room by dropping the clients that have kept a piece waiting longest.
func (b *backlog) hold(v *request, size int) (release func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.left < size && len(b.sizes) > 0 {
		var slowest *request
		now, longest := time.Now(), time.Duration(0)
		for other := range b.sizes {
			if waited := other.waited(now); slowest == nil || waited > longest {
				slowest, longest = other, waited
			}
		}
		slowest.drop()
		b.forget(slowest)
	}
	b.left, b.sizes[v] = b.left-size, size
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.forget(v)
	}
}

func (b *backlog) forget(v *request) {
	b.left += b.sizes[v]
	delete(b.sizes, v)
}
