package seats

import (
	"container/list"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	// Lobby is the number of connections that hold no seat: those that are idle, are still
	// sending their headers, or have not signed in.
	Lobby = 2048
	// IdleWithin is how long a connection may be idle.
	IdleWithin = 2 * time.Minute
	// MaxHeader is the size in bytes of a request's headers.
	MaxHeader = 64 << 10
)

// Guard sets the limits of a server that has its handler.
func Guard(server *http.Server) { guard(server, Lobby, Backlog) }

func guard(server *http.Server, lobbySize, backlogSize int) {
	next := server.Handler
	waiting := &lobby{size: lobbySize, guests: map[net.Conn]*guest{}}
	unsent := &backlog{left: backlogSize, sizes: map[*visit]int{}}

	// A visit puts off the deadline of a body for as long as that keeps coming.
	server.ReadTimeout, server.IdleTimeout, server.MaxHeaderBytes = PieceWithin, IdleWithin, MaxHeader
	// In HTTP/2, a request's own deadline cannot end a write to the connection.
	server.HTTP2 = &http.HTTP2Config{WriteByteTimeout: PieceWithin}
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		limitUnsent(transportOf(conn))
		return context.WithValue(ctx, guestKey{}, waiting.enter(conn))
	}
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		if state == http.StateClosed || state == http.StateHijacked {
			waiting.leave(conn)
		}
	}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		v, r := newVisit(w, r, unsent)
		defer v.end()
		v.guest.addSeats(0)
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

// lobby closes the connection that has stood in it longest when there is one too many.
// To stop accepting would let idle connections keep a Stop out.
type lobby struct {
	size int

	mu       sync.Mutex
	guests   map[net.Conn]*guest
	standing list.List
}

type guestKey struct{}

// guest is a connection. The lobby's lock guards it.
type guest struct {
	lobby *lobby
	conn  net.Conn
	// seats counts those that its requests hold or wait for. With none, it has a place.
	seats int
	place *list.Element
}

func (l *lobby) enter(conn net.Conn) *guest {
	g := &guest{lobby: l, conn: conn}
	l.mu.Lock()
	l.guests[conn] = g
	l.mu.Unlock()
	g.addSeats(0)
	return g
}

func (l *lobby) leave(conn net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.forget(conn)
}

func (l *lobby) forget(conn net.Conn) {
	if g := l.guests[conn]; g != nil && g.place != nil {
		l.standing.Remove(g.place)
	}
	delete(l.guests, conn)
}

// addSeats also makes a guest that has none the lobby's newest.
func (g *guest) addSeats(n int) {
	l := g.lobby
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.guests[g.conn] == nil {
		return
	}
	if g.place != nil {
		l.standing.Remove(g.place)
	}
	if g.seats, g.place = g.seats+n, nil; g.seats == 0 {
		g.place = l.standing.PushBack(g.conn)
	}
	if l.standing.Len() > l.size {
		oldest := l.standing.Front().Value.(net.Conn)
		l.forget(oldest)
		go transportOf(oldest).Close() // It waits for the connection's reader.
	}
}
