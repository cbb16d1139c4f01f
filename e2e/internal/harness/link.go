package harness

import (
	"bytes"
	"context"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// Link is a loopback proxy between some services and the deployment's NATS server.
type Link struct {
	tb       testing.TB
	listener net.Listener
	server   string

	mu    sync.Mutex
	fault fault
	wires []*wire
	// trigger is the text at which the link is to fall silent, if any.
	trigger []byte
	gate    *Gate
}

type fault int

const (
	sound fault = iota
	cut
	silent
)

// wire is one connection. It has no server end if it was made during a silence.
type wire struct {
	ends []net.Conn
	dead atomic.Bool
}

// Link restarts services so that they reach NATS through a link that can fail.
func (d *Deployment) Link(services ...*Service) *Link {
	d.tb.Helper()
	listener, err := new(net.ListenConfig).Listen(d.tb.Context(), "tcp", "127.0.0.1:0")
	require.NoError(d.tb, err)
	l := &Link{tb: d.tb, listener: listener, server: strings.TrimPrefix(d.NATS.URL(), "nats://")}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			l.connect(conn)
		}
	}()
	for _, s := range services {
		s.env = append(s.env, "NATS_URL=nats://"+listener.Addr().String()) // The last one counts.
		s.Restart()
	}
	d.links = append(d.links, l)
	return l
}

// Cut closes every connection, and each new one until Mend.
func (l *Link) Cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, w := range l.wires {
		w.close()
	}
	l.fault, l.wires = cut, nil
}

// Silence swallows all traffic and closes nothing. The connections that it has
// touched stay silent after Mend, like those that a firewall has forgotten.
func (l *Link) Silence() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, w := range l.wires {
		w.dead.Store(true)
	}
	l.fault = silent
}

// SilenceAt makes the link fall silent once, just before text would cross it.
func (l *Link) SilenceAt(text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.trigger = []byte(text)
}

func (l *Link) triggeredBy(data []byte) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.trigger == nil || !bytes.Contains(data, l.trigger) {
		return false
	}
	l.trigger = nil
	return true
}

// Mend lets new connections through.
func (l *Link) Mend() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fault = sound
}

func (d *Deployment) closeLinks() {
	for _, l := range d.links {
		_ = l.listener.Close()
		l.Cut()
	}
}

func (l *Link) connect(client net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	w := &wire{ends: []net.Conn{client}}
	l.wires = append(l.wires, w)
	if l.fault == silent {
		return
	}
	if l.fault == cut {
		w.close()
		return
	}
	server, err := new(net.Dialer).DialContext(context.Background(), "tcp", l.server)
	if err != nil {
		w.close()
		return
	}
	w.ends = append(w.ends, server)
	go l.carry(w, l.gated(client, server), server)
	go l.carry(w, pieces(server), client)
}

// pieces reads whatever has come. A piece is valid until the next is read.
func pieces(from net.Conn) func() ([]byte, error) {
	buffer := make([]byte, 32<<10)
	return func() ([]byte, error) {
		n, err := from.Read(buffer)
		return buffer[:n], err
	}
}

func (l *Link) carry(w *wire, read func() ([]byte, error), to net.Conn) {
	for {
		data, err := read()
		if l.triggeredBy(data) {
			l.Silence()
		}
		if !w.dead.Load() {
			_, _ = to.Write(data) // The other direction's read fails too.
		}
		if err != nil {
			if !w.dead.Load() {
				w.close()
			}
			return
		}
	}
}

func (w *wire) close() {
	for _, end := range w.ends {
		_ = end.Close()
	}
}
