package shim

import (
	"errors"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A door is the node's way into a tree's network. A socket belongs to the namespace in which it was
// made, whoever holds it. So the shim makes them, and hands them over for the node to listen or dial with.
type door struct {
	mu   sync.Mutex
	conn *net.UnixConn
}

// newDoor returns the node's end and the shim's.
func newDoor() (*door, *os.File, error) {
	syscall.ForkLock.RLock()
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(ends[0])
		syscall.CloseOnExec(ends[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, err
	}
	own, other := inherit(uintptr(ends[0])), inherit(uintptr(ends[1]))
	defer own.Close()
	conn, err := net.FileConn(own)
	if err != nil {
		return nil, nil, errors.Join(err, other.Close())
	}
	return &door{conn: conn.(*net.UnixConn)}, other, nil
}

// serveDoor answers each byte, which is an address family, with a TCP socket of that family.
func serveDoor(fd int) {
	for family := make([]byte, 1); ; {
		if n, err := unix.Read(fd, family); errors.Is(err, unix.EINTR) {
			continue
		} else if n <= 0 {
			return
		}
		var rights []byte
		syscall.ForkLock.RLock()
		socket, err := unix.Socket(int(family[0]), unix.SOCK_STREAM, 0)
		if err == nil {
			rights = unix.UnixRights(socket)
		}
		_ = unix.Sendmsg(fd, family, rights, nil, 0) // With the node gone, the next read ends this.
		if err == nil {
			_ = unix.Close(socket)
		}
		syscall.ForkLock.RUnlock()
	}
}

// control is for a net.Dialer or a net.ListenConfig. It swaps their new socket for one of the tree's.
func (d *door) control(network, _ string, raw syscall.RawConn) error {
	family := []byte{unix.AF_INET}
	if network == "tcp6" {
		family[0] = unix.AF_INET6
	}
	socket, err := d.socket(family)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	return errors.Join(unix.SetNonblock(socket, true), raw.Control(func(fd uintptr) {
		syscall.ForkLock.RLock()
		defer syscall.ForkLock.RUnlock()
		err = unix.Dup2(socket, int(fd))
		unix.CloseOnExec(int(fd))
	}), err)
}

func (d *door) socket(family []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	rights := make([]byte, unix.CmsgSpace(4))
	_ = d.conn.SetDeadline(time.Now().Add(readyTimeout))
	_, err := d.conn.Write(family)
	n := 0
	if err == nil {
		_, n, _, _, err = d.conn.ReadMsgUnix(family, rights)
	}
	if err != nil {
		_ = d.conn.Close() // A late answer would be taken for the next one.
		return 0, errors.New("the sandbox has ended")
	}
	if messages, _ := unix.ParseSocketControlMessage(rights[:n]); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) == 1 {
			return fds[0], nil
		}
	}
	return 0, errors.New("the sandbox has no such network")
}
