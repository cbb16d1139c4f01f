//go:build linux || darwin

package admission

import (
	"net"

	"golang.org/x/sys/unix"
)

// limitUnsent keeps the kernel from taking megabytes for a client that reads nothing.
// Unlike a small send buffer, it does not slow a fast link with a long round trip.
func limitUnsent(conn net.Conn) {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return
	}
	// If it fails, the kernel's own limit holds.
	if raw, err := tcp.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, 2*Piece)
		})
	}
}
