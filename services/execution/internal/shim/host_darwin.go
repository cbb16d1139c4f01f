package shim

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	systemClock   = unix.CLOCK_MONOTONIC_RAW // on macOS it counts sleep
	descriptorDir = "/dev/fd"
)

var errNeedsLinux = errors.New("it needs Linux")

// Executable names the running binary.
func Executable() (string, error) { return os.Executable() }

func bootID() (string, error) { return unix.Sysctl("kern.bootsessionuuid") }

func remedy(isolation Isolation) string {
	if isolation == ProcessGroup {
		return "check the node's process limits, and that its binary is still in place"
	}
	return "set isolation to process_group or auto"
}

func shimAttr(Isolation, bool) *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

func programAttr() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

func isolate(isolation Isolation, _ bool) error {
	if isolation != ProcessGroup {
		return errNeedsLinux
	}
	return nil
}

func prepareThread(Spec) error { return nil }

func newTarget(_ Isolation, pid int) target { return &group{id: pid} }

func identify(pid int, _ Isolation) (identity, error) { return identity{PID: pid}, nil }

func (identity) gone() (bool, error) { return false, errNeedsLinux }
