package proxy

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/hosts"
)

// A rig is a proxy whose whole world is one server: names resolve by a table, and every dial ends there.
type rig struct {
	*Proxy
	tb      testing.TB
	address string
	end     context.CancelFunc
	counts  chan contracts.Usage

	mu sync.Mutex
	// log has each question, lookup, dial and notice, as in "ask example.test".
	log []string
}

const (
	public = "203.0.113.7"
	// nodes is a public address that the node has.
	nodes = "203.0.113.99"
)

var names = map[string][]string{
	"open.test": {public}, "new.test": {public}, "denied.test": {public}, "model.test": {public},
	"inside.test": {"10.1.2.3"}, "mixed.test": {"10.1.2.3", public}, "node.test": {nodes}, "loop.test": {"127.0.0.1"},
	"two.test": {"2001:db8::1", public},
}

func newRig(tb testing.TB, config Config, handler http.HandlerFunc) *rig {
	tb.Helper()
	server := httptest.NewServer(handler)
	tb.Cleanup(server.Close)
	return newRigAt(tb, config, server)
}

func newRigAt(tb testing.TB, config Config, server *httptest.Server) *rig {
	tb.Helper()
	ctx, end := context.WithCancel(tb.Context())
	r := &rig{tb: tb, end: end, counts: make(chan contracts.Usage, 16)}
	config.Notice = func(text string) { r.note("notice " + text) }
	if config.Count == nil {
		config.Count = func(u contracts.Usage) { r.counts <- u }
	}
	config.Ask = func(_ context.Context, host hosts.Host) error {
		r.note("ask " + host.String())
		if host.Name == "denied.test" {
			return errors.New("ann denied it: not\r\nX-Injected: this one")
		}
		return nil
	}
	r.Proxy = New(ctx, config)
	r.wall.interfaces = func() ([]net.Addr, error) { return []net.Addr{&net.IPNet{IP: net.ParseIP(nodes)}}, nil }
	r.egress.lookup = func(_ context.Context, _, name string) (found []netip.Addr, err error) {
		r.note("lookup " + name)
		for _, address := range names[name] {
			found = append(found, netip.MustParseAddr(address))
		}
		if found == nil {
			err = &net.DNSError{Err: "no such host", Name: name, IsNotFound: true}
		}
		return found, err
	}
	r.egress.dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		r.note("dial " + address)
		if address == "[2001:db8::1]:443" { // Nothing ever answers there.
			<-ctx.Done()
			return nil, ctx.Err()
		}
		return new(net.Dialer).DialContext(ctx, network, server.Listener.Addr().String())
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	require.NoError(tb, err)
	r.address = listener.Addr().String()
	go r.Serve(listener)
	return r
}

func (r *rig) note(text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.log = append(r.log, text)
}

// took returns what has happened since it was last called.
func (r *rig) took() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	log := slices.Clone(r.log)
	r.log = nil
	return log
}

// A client is one connection to the proxy.
type client struct {
	net.Conn
	tb       testing.TB
	buffered *bufio.Reader
}

func (r *rig) connect() client {
	c, err := new(net.Dialer).DialContext(r.tb.Context(), "tcp", r.address)
	require.NoError(r.tb, err)
	r.tb.Cleanup(func() { _ = c.Close() })
	return client{c, r.tb, bufio.NewReader(c)}
}

// begin sends a request such as "GET /", and returns the head of its answer.
func (c client) begin(line, body string, headers ...string) *http.Response {
	c.tb.Helper()
	text := fmt.Sprintf("%s HTTP/1.1\r\nHost: other.test\r\nContent-Length: %d\r\n", line, len(body))
	for _, header := range headers {
		text += header + "\r\n"
	}
	_, err := io.WriteString(c, text+"\r\n"+body)
	require.NoError(c.tb, err)
	response, err := http.ReadResponse(c.buffered, nil)
	require.NoError(c.tb, err)
	return response
}

func (c client) do(line, body string, headers ...string) (*http.Response, string) {
	c.tb.Helper()
	response := c.begin(line, body, headers...)
	text, _ := io.ReadAll(response.Body) // Some are cut off on purpose.
	return response, string(text)
}

func open(texts ...string) (patterns []hosts.Pattern) {
	for _, text := range texts {
		pattern, err := hosts.ParsePattern(text)
		if err != nil {
			panic(err)
		}
		patterns = append(patterns, pattern)
	}
	return patterns
}

//nolint:gosec // No browser reads it.
func echo(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Host, r.URL.RequestURI()) }
