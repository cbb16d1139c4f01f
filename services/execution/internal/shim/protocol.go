package shim

import (
	"errors"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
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
	Spec
	// Deadline is the Spec's Until, on the clock that the node and the shim share.
	Deadline instant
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

// An instant is a reading of the machine's monotonic clock. It means the same
// in every process, however long it took to get there.
type instant time.Duration

// forever keeps a far-off deadline from overflowing.
const forever = 100 * 365 * 24 * time.Hour

func now() instant {
	var ts unix.Timespec
	if err := unix.ClockGettime(systemClock, &ts); err != nil {
		panic("shim: the system has no monotonic clock: " + err.Error())
	}
	return instant(ts.Nano())
}

// instantOf converts a deadline, and may make it earlier but never later. It reads
// the system's clock first, so that a freeze between the readings shortens the deadline.
// Go's monotonic clock stands still during suspend, and the wall clock can be set back,
// so the nearer of the two counts.
func instantOf(t time.Time) instant {
	base := now()
	left := min(time.Until(t), time.Until(t.Round(0)), forever)
	return base + instant(max(left, 0))
}

func (i instant) left() time.Duration { return time.Duration(i - now()) }
