package seats

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"
)

const (
	// Piece is the number of bytes for which a client is timed.
	Piece = 32 << 10
	// PieceWithin is how long it has to take or to send them.
	PieceWithin = 10 * time.Second
	// StalledAfter is the time from which it keeps its seat only while no one else wants that.
	StalledAfter = time.Second
	// Backlog is the size in bytes of all the answers that wait for their clients.
	Backlog = 64 << 20
)

var errDropped = errors.New("the client had stalled, and others needed the room")

type visitKey struct{}

// visit is a request's ResponseWriter. It knows since when the request has waited for
// its client, and can end that wait.
type visit struct {
	http.ResponseWriter
	control *http.ResponseController
	guest   *guest
	backlog *backlog
	cancel  context.CancelFunc
	// unread is set while an HTTP/1 body is in the way of the connection's next request.
	unread bool

	mu sync.Mutex
	// since is zero unless it waits.
	since          time.Time
	dropped, ended bool
}

func newVisit(w http.ResponseWriter, r *http.Request, b *backlog) (*visit, *http.Request) {
	ctx, cancel := context.WithCancel(r.Context())
	v := &visit{ResponseWriter: w, control: http.NewResponseController(w), guest: ctx.Value(guestKey{}).(*guest), backlog: b, cancel: cancel}
	if r = r.WithContext(context.WithValue(ctx, visitKey{}, v)); r.ContentLength != 0 {
		r.Body, v.unread = &body{ReadCloser: r.Body, visit: v}, r.ProtoMajor == 1
	}
	return v, r
}

// WriteHeader does not let the server wait for the rest of a body before it sends a refusal.
func (v *visit) WriteHeader(status int) {
	if v.unread {
		v.Header().Set("Connection", "close")
	}
	v.ResponseWriter.WriteHeader(status)
}

func (v *visit) Write(p []byte) (written int, err error) {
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
func (v *visit) FlushError() error { return v.send(v.control.Flush) }

func (v *visit) send(write func() error) error {
	if err := v.waitSince(time.Now(), v.control.SetWriteDeadline); err != nil {
		return err
	}
	if err := write(); err != nil {
		return err
	}
	return v.waitSince(time.Time{}, v.control.SetWriteDeadline) // A stream may be quiet for long.
}

// waitSince begins a wait for the client, or with the zero time ends it.
func (v *visit) waitSince(since time.Time, setDeadline func(time.Time) error) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.dropped {
		return errDropped
	}
	deadline := since
	if v.since = since; !since.IsZero() {
		deadline = since.Add(PieceWithin)
	}
	return setDeadline(deadline)
}

// waited returns for how long the request has been waiting for its client.
func (v *visit) waited(now time.Time) time.Duration {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.since.IsZero() {
		return 0
	}
	return now.Sub(v.since)
}

// drop makes the request's reads and writes fail, now and from now on.
func (v *visit) drop() {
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
func (v *visit) end() {
	_ = v.waitSince(time.Now(), v.control.SetWriteDeadline)
	v.mu.Lock()
	defer v.mu.Unlock()
	v.ended = true
	v.cancel()
}

// body times each piece, however many reads that takes.
type body struct {
	io.ReadCloser
	visit *visit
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
	if b.err = b.visit.waitSince(since, b.visit.control.SetReadDeadline); b.err != nil {
		return 0, b.err
	}
	n, b.err = b.ReadCloser.Read(p)
	if b.got, b.took = b.got+n, time.Since(since); b.got >= Piece {
		b.got, b.took = 0, 0
	}
	// The deadline stays, for the server reads on in a body that the handler has left.
	_ = b.visit.waitSince(time.Time{}, func(time.Time) error { return nil })
	b.visit.unread = b.visit.unread && !errors.Is(b.err, io.EOF)
	return n, b.err
}

// backlog counts the bytes of the writes that are under way.
type backlog struct {
	mu    sync.Mutex
	left  int
	sizes map[*visit]int
}

// hold makes room by dropping the clients that have kept a piece waiting longest.
func (b *backlog) hold(v *visit, size int) (release func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.left < size && len(b.sizes) > 0 {
		var slowest *visit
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

func (b *backlog) forget(v *visit) {
	b.left += b.sizes[v]
	delete(b.sizes, v)
}
