package proxy

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/net/http/httpproxy"
	socks "golang.org/x/net/proxy"

	"github.com/belay-run/belay/internal/hosts"
)

const (
	dialTime = 30 * time.Second
	// headStart is how long an address is tried alone, before the host's next one is tried too.
	headStart = 250 * time.Millisecond
	// lookupTime is how long a name is looked up that the company's proxy will look up anyway.
	lookupTime = 2 * time.Second
)

// egress reaches the hosts that the wall has admitted, at the addresses that it allows.
type egress struct {
	wall   *wall
	lookup func(ctx context.Context, network, name string) ([]netip.Addr, error)
	dial   func(ctx context.Context, network, address string) (net.Conn, error)
	// via returns the company's proxy for a URL, or nil.
	via func(*url.URL) (*url.URL, error)
	// unresolved are the names whose lookup has timed out.
	unresolved *lru.Cache[string, bool]
	// These are made on first use, as it takes a while to read certificates.
	trust           func() *tls.Config
	direct, chained func() *http.Transport
}

func newEgress(life context.Context, wall *wall, environ []string) *egress {
	env := map[string]string{}
	for _, pair := range environ {
		name, value, _ := strings.Cut(pair, "=")
		env[name] = value
	}
	either := func(name string) string { return cmp.Or(env[name], env[strings.ToLower(name)]) }
	company := httpproxy.Config{
		HTTPProxy:  cmp.Or(either("HTTP_PROXY"), either("ALL_PROXY")),
		HTTPSProxy: cmp.Or(either("HTTPS_PROXY"), either("ALL_PROXY")),
		NoProxy:    either("NO_PROXY"),
	}
	e := &egress{
		wall: wall, lookup: net.DefaultResolver.LookupNetIP, dial: (&net.Dialer{Timeout: dialTime}).DialContext,
		via: company.ProxyFunc(), trust: sync.OnceValue(func() *tls.Config { return trusting(env) }),
	}
	e.unresolved, _ = lru.New[string, bool](256) // The size is valid.
	transport := func(t *http.Transport) *http.Transport {
		t.TLSClientConfig, t.TLSHandshakeTimeout, t.ForceAttemptHTTP2 = e.trust().Clone(), dialTime, true
		t.MaxIdleConns, t.MaxIdleConnsPerHost, t.IdleConnTimeout = 64, 16, time.Minute
		t.DisableCompression, t.MaxResponseHeaderBytes = true, 4*mostHeaderBytes
		t.HTTP2 = &http.HTTP2Config{SendPingTimeout: dialTime} // Or calls would keep going to a dead connection.
		dial := t.DialContext
		t.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			c, err := dial(ctx, network, address)
			if err != nil {
				return nil, err
			}
			stop := context.AfterFunc(life, func() { _ = c.Close() })
			return &conn{Conn: c, from: c, closed: func() { stop() }}, nil
		}
		return t
	}
	e.direct = sync.OnceValue(func() *http.Transport { return transport(&http.Transport{DialContext: e.dialHost}) })
	e.chained = sync.OnceValue(func() *http.Transport {
		return transport(&http.Transport{
			DialContext: e.dial, Proxy: func(r *http.Request) (*url.URL, error) { return e.via(r.URL) },
		})
	})
	return e
}

// trusting adds to the system's authorities those that the node's agents and tools are told to trust.
func trusting(env map[string]string) *tls.Config {
	files := []string{
		env["SSL_CERT_FILE"], env["NIX_SSL_CERT_FILE"], env["NODE_EXTRA_CA_CERTS"], env["CURL_CA_BUNDLE"],
		env["REQUESTS_CA_BUNDLE"], env["CODEX_CA_CERTIFICATE"],
	}
	for _, dir := range filepath.SplitList(env["SSL_CERT_DIR"]) {
		entries, _ := os.ReadDir(dir) // Like OpenSSL, it passes over what is not there.
		for _, entry := range entries {
			files = append(files, filepath.Join(dir, entry.Name()))
		}
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	for _, file := range files {
		pem, err := os.ReadFile(file)
		if err != nil {
			continue
		}
		if config.RootCAs == nil {
			system, _ := x509.SystemCertPool()
			config.RootCAs = cmp.Or(system, x509.NewCertPool())
		}
		config.RootCAs.AppendCertsFromPEM(pem)
	}
	return config
}

// resolve looks a host up, and returns the addresses that the wall allows.
func (e *egress) resolve(ctx context.Context, host hosts.Host) ([]netip.Addr, error) {
	if address, err := netip.ParseAddr(host.Name); err == nil {
		return e.wall.sift(host, []netip.Addr{address})
	}
	addresses, err := e.lookup(ctx, "ip", host.Name)
	if err != nil {
		return nil, err
	}
	return e.wall.sift(host, addresses)
}

// dialHost looks a name up once, so that the address that was judged is the one that is dialled.
func (e *egress) dialHost(ctx context.Context, _, target string) (net.Conn, error) {
	host, err := hosts.Parse(target)
	if err != nil {
		return nil, err
	}
	addresses, err := e.resolve(ctx, host)
	if err != nil {
		return nil, err
	}
	_, port, _ := net.SplitHostPort(target)
	return e.dialFirst(ctx, addresses, port)
}

// dialFirst returns a connection to whichever address answers first. A node may have no route to some.
func (e *egress) dialFirst(ctx context.Context, addresses []netip.Addr, port string) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	connected, failed := make(chan net.Conn), make(chan error, len(addresses))
	try := func(address netip.Addr) {
		c, err := e.dial(ctx, "tcp", net.JoinHostPort(address.Unmap().String(), port))
		if err != nil {
			failed <- err
			return
		}
		select {
		case connected <- c:
		case <-ctx.Done():
			failed <- errors.Join(ctx.Err(), c.Close())
		}
	}
	var first error
	for trying := 0; trying > 0 || len(addresses) > 0; {
		var next <-chan time.Time
		if len(addresses) > 0 {
			go try(addresses[0])
			addresses, trying, next = addresses[1:], trying+1, time.After(headStart)
		}
		select {
		case c := <-connected:
			return c, nil
		case err := <-failed:
			first, trying = cmp.Or(first, err), trying-1
		case <-next:
		}
	}
	return nil, cmp.Or(first, errors.New("it has no address"))
}

// company returns the company's proxy for a URL, or nil. That is given the name, by which it has
// its own rules, so the node's lookup can only refuse. A node with no DNS leaves that to it too.
func (e *egress) company(ctx context.Context, target *url.URL) (*url.URL, error) {
	via, err := e.via(target)
	if err != nil || via == nil {
		return nil, err
	}
	host, err := hosts.Parse(target.Host)
	if err != nil || among(e.wall.named, host) || e.unresolved.Contains(host.Name) {
		return via, err
	}
	brief, cancel := context.WithTimeout(ctx, lookupTime)
	defer cancel()
	_, err = e.resolve(brief, host)
	if failure, ok := errors.AsType[*net.DNSError](err); ok {
		if failure.IsTimeout && ctx.Err() == nil {
			e.unresolved.Add(host.Name, true)
		}
		return via, nil
	}
	return via, err
}

// RoundTrip sends a request on. It follows no redirect.
func (e *egress) RoundTrip(r *http.Request) (*http.Response, error) {
	via, err := e.company(r.Context(), r.URL)
	if err != nil {
		return nil, err
	}
	if via == nil {
		return e.direct().RoundTrip(r)
	}
	response, err := e.chained().RoundTrip(r)
	switch {
	case err != nil:
	case response.StatusCode == http.StatusProxyAuthRequired:
		return nil, errors.Join(companyRefused(response), response.Body.Close())
	case response.StatusCode >= http.StatusBadRequest && via.User != nil: // Its error pages may quote the request.
		password, _ := via.User.Password()
		scrub(response, basic(via.User), password)
	}
	return response, err
}

func basic(user *url.Userinfo) string {
	password, _ := user.Password()
	return base64.StdEncoding.EncodeToString([]byte(user.Username() + ":" + password))
}

// companyRefused has none of that proxy's own words, which could quote its credentials.
func companyRefused(r *http.Response) error {
	return fmt.Errorf("the proxy that the node's HTTPS_PROXY or HTTP_PROXY names answered %d %s",
		r.StatusCode, http.StatusText(r.StatusCode))
}

// connect opens a connection for a tunnel.
func (e *egress) connect(ctx context.Context, target string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTime)
	defer cancel()
	address := &url.URL{Scheme: "https", Host: target}
	if address.Port() == "80" {
		address.Scheme = "http"
	}
	via, err := e.company(ctx, address)
	switch {
	case err != nil:
		return nil, err
	case via == nil:
		return e.dialHost(ctx, "tcp", target)
	case slices.Contains([]string{"socks5", "socks5h"}, via.Scheme):
		dialer, err := socks.FromURL(via, socks.Direct)
		if err != nil {
			return nil, err
		}
		return dialer.(socks.ContextDialer).DialContext(ctx, "tcp", target)
	}
	c, err := e.dial(ctx, "tcp", endpoint(via))
	if err != nil {
		return nil, fmt.Errorf("reach the proxy that the node's HTTPS_PROXY or HTTP_PROXY names: %w", err)
	}
	defer context.AfterFunc(ctx, func() { _ = c.Close() })()
	through, err := e.connectThrough(c, via, target)
	if err != nil {
		_ = c.Close()
	}
	return through, err
}

// connectThrough asks the company's proxy for a tunnel.
func (e *egress) connectThrough(c net.Conn, via *url.URL, target string) (net.Conn, error) {
	if via.Scheme == "https" {
		config := e.trust().Clone()
		config.ServerName = via.Hostname()
		c = tls.Client(c, config)
	}
	request := &http.Request{
		Method: http.MethodConnect, URL: &url.URL{Opaque: target}, Host: target, Header: http.Header{},
	}
	if via.User != nil {
		request.Header.Set("Proxy-Authorization", "Basic "+basic(via.User))
	}
	if err := request.Write(c); err != nil {
		return nil, err
	}
	buffered := bufio.NewReader(c)
	response, err := http.ReadResponse(buffered, request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode/100 != 2 {
		return nil, companyRefused(response)
	}
	return &conn{Conn: c, from: buffered}, nil
}

// endpoint is a URL's host with its port.
func endpoint(u *url.URL) string {
	usual := "443"
	if u.Scheme == "http" {
		usual = "80"
	}
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), usual))
}
