package shim

import (
	"errors"
	"syscall"
	"time"
)

// The node and the shim talk over two pipes, in gob: both are the same binary,
// and unlike JSON it keeps arguments and variables that are not UTF-8 intact.
//
//	shim: report{Ready}    node: program
//	shim: report{Started}  node: order, order, ...
//	shim: report{Exited}
//	shim: report{Dead}
//
// A Failure takes the place of Ready or Started, and is the last word.

// processName is the shim's argv[0]. Its only argument is the isolation.
const processName = "belay-shim"

// The descriptors that a shim inherits, besides the tree's stderr as its own.
const (
	controlFD = 3 + iota
	reportsFD
	recordFD
	stdinFD
	stdoutFD
)

type program struct {
	Path         string
	Args, Env    []string
	Dir          string
	KillGrace    time.Duration
	Until        instant
	SuspendAfter time.Duration
	User         *syscall.Credential
	View         View
}

// An order either asks for the tree's end or moves its deadline.
type order struct {
	Kill  bool
	Until instant
}

type report struct {
	Failure *failure
	Ready   bool
	Started bool
	Exited  string // how the program ended
	Dead    bool
}

// A failure is an error that keeps its errno across the pipe.
type failure struct {
	Text  string
	Errno syscall.Errno
}

func failed(err error) report {
	f := &failure{Text: err.Error()}
	errors.As(err, &f.Errno)
	return report{Failure: f}
}

func (f *failure) Error() string { return f.Text }

func (f *failure) Unwrap() error {
	if f.Errno == 0 {
		return nil
	}
	return f.Errno
}
