package puppet

import (
	"errors"
	"os"
	"syscall"
)

// Lifeline is a file that processes keep locked. The kernel drops the lock when
// the last of them dies, which shows across PID namespaces, and without a signal.
type Lifeline struct{ path string }

// Alive reports whether any of the processes lives.
func (l Lifeline) Alive() bool {
	file, err := os.Open(l.path)
	if err != nil {
		return false
	}
	defer file.Close()
	// A shared lock, so that one look cannot mislead another.
	return errors.Is(syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}
