package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"sync"

	"github.com/belay-run/belay/internal/hosts"
)

// admit returns a request's host and its endpoint, spelled as it was judged. If it returns
// false, it has answered.
func (p *Proxy) admit(w http.ResponseWriter, r *http.Request) (host hosts.Host, target string, ok bool) {
	host, err := hosts.Parse(endpoint(r.URL))
	if err != nil {
		answer(w, http.StatusBadRequest, "Belay's proxy cannot read the request: "+err.Error())
		return host, "", false
	}
	if err := p.wall.admit(r.Context(), host); err != nil {
		p.fail(w, r, host, err)
		return host, "", false
	}
	_, port, _ := net.SplitHostPort(endpoint(r.URL))
	return host, net.JoinHostPort(host.Name, port), true
}

// fail answers a request that was refused, or could not be sent on.
func (p *Proxy) fail(w http.ResponseWriter, r *http.Request, host hosts.Host, err error) {
	if refused, ok := errors.AsType[*refusal](err); ok {
		// A client that gave up the wait has not been refused.
		refused.quiet = refused.quiet || r.Context().Err() != nil
		p.wall.refuse(w, refused)
		return
	}
	answer(w, http.StatusBadGateway, fmt.Sprintf("Belay's proxy could not reach %s: %v", host, err))
}

// tunnel serves CONNECT.
func (p *Proxy) tunnel(w http.ResponseWriter, r *http.Request) {
	host, target, ok := p.admit(w, r)
	if !ok {
		return
	}
	server, err := p.egress.connect(r.Context(), target)
	if err != nil {
		p.fail(w, r, host, err)
		return
	}
	defer server.Close()
	if p.config.Models.billsPast(host) {
		defer p.meter.bypass()()
	}
	if client, err := establish(w); err == nil {
		p.splice(client, server)
	}
}

// establish tells a client that it has its tunnel, and returns its end of that.
func establish(w http.ResponseWriter) (net.Conn, error) {
	client, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return nil, err
	}
	if _, err := io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n"); err != nil {
		return nil, errors.Join(err, client.Close())
	}
	early := io.LimitReader(buffered, int64(buffered.Reader.Buffered()))
	return &conn{Conn: client, from: io.MultiReader(early, client)}, nil
}

// splice copies both ways until both have ended, or one has failed.
func (p *Proxy) splice(a, b net.Conn) {
	end := func() { _, _ = a.Close(), b.Close() }
	defer end()
	defer context.AfterFunc(p.life, end)()
	var both sync.WaitGroup
	for _, pair := range [][2]net.Conn{{a, b}, {b, a}} {
		both.Go(func() {
			if _, err := io.Copy(pair[0], pair[1]); err != nil || closeWrite(pair[0]) != nil {
				end()
			}
		})
	}
	both.Wait()
}

// forward serves a request with an absolute URL. A redirect goes back to the client, whose
// next request is judged anew.
func (p *Proxy) forward(w http.ResponseWriter, r *http.Request) {
	if r.URL.Scheme != "http" && r.URL.Scheme != "https" {
		answer(w, http.StatusBadRequest, "Belay's proxy takes only http and https URLs. Use CONNECT for other protocols.")
		return
	}
	host, target, ok := p.admit(w, r)
	if !ok {
		return
	}
	if p.config.Models.billsPast(host) {
		defer p.meter.bypass()()
	}
	(&httputil.ReverseProxy{
		Transport: p.egress, FlushInterval: -1, ErrorLog: silent,
		Rewrite:      func(pr *httputil.ProxyRequest) { pr.Out.URL.Host, pr.Out.URL.RawQuery = target, r.URL.RawQuery },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { p.fail(w, r, host, err) },
	}).ServeHTTP(w, r)
}
