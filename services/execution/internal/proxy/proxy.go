// Package proxy is an environment's only way out of its sandbox.
//
//	proxy.go    the server, and which part takes a request
//	wall.go     which hosts and addresses may be reached, and the words of a refusal
//	egress.go   the way to an allowed host, directly or through the company's proxy
//	forward.go  tunnels and plain HTTP
//	model.go    calls of the model, which get the real key
//	scrub.go    keeps a secret out of an answer
//	tokens.go   reads the usage in the model's answers
//	meter.go    reports that usage
package proxy

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/hosts"
)

const (
	// mostConnections are served at once. Further ones wait.
	mostConnections = 1024
	mostHeaderBytes = 64 << 10
	headerTime      = time.Minute
	// idleTime is longer than clients keep a connection, so that no request meets its close.
	idleTime = 5 * time.Minute
)

// Gate is the environment, as its proxy sees it. Any of its fields may be nil.
type Gate struct {
	// Ask waits for the word on a host that is not open, or until ctx ends. An error says why it is closed.
	Ask func(ctx context.Context, host hosts.Host) error
	// Notice tells the people who follow the thread.
	Notice func(text string)
	// Count is given the tokens of each call of the model, before the agent has the end of
	// the answer. It must not block.
	Count func(contracts.Usage)
	// Meter is the one that calls Count, for an environment that must ask it more.
	Meter *Meter
	// Git serves the paths under /git/ of the proxy's own address.
	Git http.Handler
}

// Config describes one environment's proxy.
type Config struct {
	Gate
	Models Models
	// Open are the hosts that need no question.
	Open []hosts.Pattern
	// Environ is the node's, which may name a proxy of the company's.
	Environ []string
}

// Proxy serves one environment.
type Proxy struct {
	life   context.Context
	config Config
	wall   *wall
	egress *egress
	meter  *Meter
	// slots has an entry for each connection, and bodies the size of the requests that are in memory.
	slots  chan struct{}
	bodies *semaphore.Weighted
}

// New returns a proxy that serves until ctx ends.
func New(ctx context.Context, config Config) *Proxy {
	wall := newWall(config)
	return &Proxy{
		life: ctx, config: config, wall: wall, egress: newEgress(ctx, wall, config.Environ),
		meter: cmp.Or(config.Meter, new(Meter)).start(config.Count),
		slots: make(chan struct{}, mostConnections), bodies: semaphore.NewWeighted(4 * mostBodyBytes),
	}
}

// silent drops what net/http has to say of an agent's broken requests.
var silent = log.New(io.Discard, "", 0)

// Serve answers the connections of one of the environment's trees, until the listener is closed.
func (p *Proxy) Serve(listener net.Listener) {
	defer context.AfterFunc(p.life, func() { _ = listener.Close() })()
	p.serve(bounded{listener, p})
}

func (p *Proxy) serve(listener net.Listener) {
	server := &http.Server{
		Handler: http.HandlerFunc(p.handle), ErrorLog: silent,
		MaxHeaderBytes: mostHeaderBytes, ReadHeaderTimeout: headerTime, IdleTimeout: idleTime,
		BaseContext: func(net.Listener) context.Context { return p.life },
	}
	_ = server.Serve(listener) // It ends only with the listener.
}

func (p *Proxy) handle(w http.ResponseWriter, r *http.Request) {
	switch own := r.URL.Host == "" || isOwn(r); {
	case r.Method == http.MethodConnect && own: // Some clients tunnel to any address, whatever NO_PROXY says.
		if client, err := establish(w); err == nil {
			p.serve(&single{conn: client, address: client.LocalAddr()})
		}
	case r.Method == http.MethodConnect:
		p.tunnel(w, r)
	case r.Method == http.MethodTrace: // Its answer would show what has been added to the request.
		http.Error(w, "Belay's proxy does not pass on TRACE.", http.StatusMethodNotAllowed)
	case !own:
		p.forward(w, r)
	case strings.HasPrefix(r.URL.Path, modelPath):
		p.callModel(w, r)
	case strings.HasPrefix(r.URL.Path, "/git/") && p.config.Git != nil:
		p.config.Git.ServeHTTP(w, r)
	default:
		http.Error(w, "This is Belay's proxy, which has nothing at that path.", http.StatusNotFound)
	}
}

// isOwn reports whether a request names the address that it came to.
func isOwn(r *http.Request) bool {
	local := r.Context().Value(http.LocalAddrContextKey).(net.Addr).String()
	_, port, _ := net.SplitHostPort(local)
	return r.URL.Host == local || strings.EqualFold(r.URL.Host, "localhost:"+port)
}

// bounded gives out connections that take one of the proxy's slots, and end with its life.
type bounded struct {
	net.Listener
	proxy *Proxy
}

func (b bounded) Accept() (net.Conn, error) {
	accepted, err := b.Listener.Accept()
	if err != nil {
		return nil, err
	}
	select {
	case b.proxy.slots <- struct{}{}:
	case <-b.proxy.life.Done():
		return nil, errors.Join(net.ErrClosed, accepted.Close())
	}
	stop := context.AfterFunc(b.proxy.life, func() { _ = accepted.Close() })
	return &conn{Conn: accepted, from: accepted, closed: sync.OnceFunc(func() { stop(); <-b.proxy.slots })}, nil
}

// conn is a connection that is read from elsewhere, such as a buffer, and that may tell of its close.
type conn struct {
	net.Conn
	from   io.Reader
	closed func()
}

func (c *conn) Read(p []byte) (int, error) { return c.from.Read(p) }

func (c *conn) CloseWrite() error { return closeWrite(c.Conn) }

func (c *conn) Close() error {
	if c.closed != nil {
		defer c.closed()
	}
	return c.Conn.Close()
}

// closeWrite tells the other end that nothing more will come.
func closeWrite(c net.Conn) error {
	if half, ok := c.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return c.Close()
}

// single is a listener that has one connection.
type single struct {
	conn    net.Conn
	address net.Addr
}

func (s *single) Accept() (accepted net.Conn, err error) {
	accepted, s.conn = s.conn, nil
	if accepted == nil {
		return nil, net.ErrClosed
	}
	return accepted, nil
}

func (s *single) Addr() net.Addr { return s.address }
func (*single) Close() error     { return nil }
