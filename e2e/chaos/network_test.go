//go:build linux

package chaos

import (
	"context"
	"fmt"
	"net"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// link is a proxy on loopback, and the only way from one process to one server.
type link struct {
	from, to string
	listener net.Listener
	target   string

	mu      sync.Mutex
	changed *sync.Cond
	// cuts and holes count the faults that hold the link.
	cuts, holes int
	conns       map[net.Conn]bool
}

func newLink(t *testing.T, from, to, target string) *link {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	l := &link{from: from, to: to, listener: listener, target: target, conns: map[net.Conn]bool{}}
	l.changed = sync.NewCond(&l.mu)
	t.Cleanup(func() {
		_ = listener.Close()
		l.cut(+1)
	})
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go l.carry(conn)
		}
	}()
	return l
}

func (l *link) address() string { return l.listener.Addr().String() }

// cut closes the link's connections, and new ones as they come.
func (l *link) cut(by int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cuts += by; l.cuts > 0 {
		for conn := range l.conns {
			_ = conn.Close()
		}
	}
	l.changed.Broadcast()
}

// blackHole passes nothing on, and tells no one. As with TCP, what was sent
// meanwhile arrives afterwards, even if its sender has given up or died.
func (l *link) blackHole(by int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holes += by
	l.changed.Broadcast()
}

// passable waits out a black hole, and reports whether the link is whole.
func (l *link) passable() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.holes > 0 && l.cuts == 0 {
		l.changed.Wait()
	}
	return l.cuts == 0
}

func (l *link) carry(near net.Conn) {
	defer l.track(near)()
	if !l.passable() {
		return
	}
	far, err := new(net.Dialer).DialContext(context.Background(), "tcp", l.target)
	if err != nil {
		return
	}
	defer l.track(far)()
	var pumps sync.WaitGroup
	pumps.Go(func() { l.pump(near, far) })
	l.pump(far, near)
	pumps.Wait()
}

func (l *link) track(conn net.Conn) (forget func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conns[conn] = true
	return func() {
		_ = conn.Close()
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.conns, conn)
	}
}

func (l *link) pump(from, to net.Conn) {
	defer to.Close()
	for buffer := make([]byte, 32<<10); ; {
		n, err := from.Read(buffer)
		if !l.passable() || err != nil {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}

// reserve returns an address that stays the test's own. It refuses every connection
// while no server of the test listens there.
func reserve(t *testing.T) string {
	t.Helper()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = syscall.Close(socket) })
	require.NoError(t, syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	require.NoError(t, syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1))
	bound, err := syscall.Getsockname(socket)
	require.NoError(t, err)
	return fmt.Sprint("127.0.0.1:", bound.(*syscall.SockaddrInet4).Port)
}
