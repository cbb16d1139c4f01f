package shim

import (
	"errors"
	"os"
	"strings"
	"sync"
	"syscall"
)

const (
	tailSize = 4 << 10
	// pipeLimit is the most that a pipe holds. To read no more at a time keeps
	// an endless writer from holding up the reader.
	pipeLimit = 1 << 20
)

// A tail drains a pipe and keeps the end of what came through. It never waits
// for EOF, as a process beyond the shim's reach may hold the pipe open.
type tail struct {
	file *os.File
	conn syscall.RawConn

	mu   sync.Mutex
	last []byte
}

// newTail drains file until EOF, or until it is closed.
func newTail(file *os.File) (*tail, error) {
	conn, err := file.SyscallConn()
	if err != nil {
		return nil, err
	}
	t := &tail{file: file, conn: conn}
	go t.follow()
	return t, nil
}

func (t *tail) follow() {
	for ended := false; !ended; {
		err := t.conn.Read(func(fd uintptr) (done bool) {
			var empty bool
			empty, ended = t.drain(fd)
			return !empty
		})
		if err != nil {
			return
		}
	}
}

// drain reads what the pipe holds now.
func (t *tail) drain(fd uintptr) (empty, ended bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var buf [tailSize]byte
	for total := 0; total < pipeLimit; {
		n, err := syscall.Read(int(fd), buf[:])
		if n <= 0 {
			empty = errors.Is(err, syscall.EAGAIN)
			return empty, !empty
		}
		total += n
		keep := min(len(t.last), tailSize-n)
		t.last = append(append(t.last[:0], t.last[len(t.last)-keep:]...), buf[:n]...)
	}
	return false, false
}

// catchUp does nothing once the pipe is closed.
func (t *tail) catchUp() {
	_ = t.conn.Control(func(fd uintptr) { t.drain(fd) })
}

// String includes all that was written before the call. The cut may have split
// a character, so bytes that are not UTF-8 are left out.
func (t *tail) String() string {
	t.catchUp()
	t.mu.Lock()
	defer t.mu.Unlock()
	return strings.ToValidUTF8(string(t.last), "")
}

func (t *tail) close() {
	t.catchUp()
	closeAll(t.file)
}
