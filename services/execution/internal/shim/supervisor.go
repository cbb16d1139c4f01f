package shim

import (
	"cmp"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-run/belay/services/execution/internal/sandbox"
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

// processName is the shim's argv[0]. The isolation follows, and then walledArgument if the
// shim has a network of its own.
const (
	processName    = "belay-shim"
	walledArgument = "walled"
)

// The descriptors that a shim inherits, besides the tree's stderr as its own.
const (
	controlFD = 3 + iota
	reportsFD
	recordFD
	stdinFD
	stdoutFD
	doorFD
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
	Exited  string   // how the program ended
	Notice  string   // what was ended for passing a limit
	Ending  []string // what the program has left running, when the tree's end begins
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

// Invoked reports whether this process is a shim. A program that calls [Start]
// or [Choose] must begin its main, or TestMain, with:
//
//	if shim.Invoked() {
//		os.Exit(shim.Main())
//	}
func Invoked() bool { return len(os.Args) >= 2 && os.Args[0] == processName }

// Main is the whole life of a shim. It returns the exit status.
func Main() int {
	// The first thread stands for the process, so it must not be the one that starts the program.
	runtime.LockOSThread()
	// Signals are caught and dropped. Ignored ones would stay ignored in the
	// program, whereas exec resets caught ones to their defaults.
	signal.Notify(make(chan os.Signal, 1))
	// A blocking read would hold the only processor until the runtime noticed.
	_ = syscall.SetNonblock(controlFD, true)

	var (
		isolation = Isolation(os.Args[1])
		control   = gob.NewDecoder(inherit(controlFD))
		reports   = gob.NewEncoder(inherit(reportsFD))
		record    = inherit(recordFD)
		stdin     = inherit(stdinFD)
		stdout    = inherit(stdoutFD)
	)
	// With the node dead nobody reads the reports, and the work is the same.
	tell := func(r report) { _ = reports.Encode(r) }
	// A proof that cannot be written leaves the record unproven, which is safe.
	noteDead := func() { _ = note(record, facts{Dead: true}) }

	if err := cmp.Or(sealDescriptors(), isolate(isolation, len(os.Args) > 2)); err != nil {
		tell(failed(err))
		return 1
	}
	go serveDoor(doorFD)
	tell(report{Ready: true})

	var p program
	if err := control.Decode(&p); err != nil {
		noteDead()
		return 1
	}
	var pid int
	started := make(chan error)
	go func() {
		// Capabilities, the signal mask and some of the walls belong to a thread, and the program
		// gets those of the one that starts it. That thread stays, as the program would die with it.
		runtime.LockOSThread()
		var err error
		pid, err = p.start(stdin, stdout)
		started <- err
		select {}
	}()
	err := <-started
	closeAll(stdin, stdout)
	if err != nil {
		noteDead()
		tell(failed(err))
		return 1
	}
	tell(report{Started: true})

	s := supervisor{isolation: isolation, pid: pid, grace: p.KillGrace, until: p.Deadline, tell: tell}
	if p.Walls != nil {
		s.limits = *p.Walls
	}
	if p.SuspendAfter > 0 {
		s.suspender = &suspender{patience: p.SuspendAfter, looked: now()}
		s.until = now() + instant(forever)
	}
	if !s.run(readOrders(control)) {
		return 1
	}
	noteDead()
	tell(report{Dead: true})
	return 0
}

func inherit(fd uintptr) *os.File { return os.NewFile(fd, processName) }

// sealDescriptors keeps the shim's descriptors from the program, and with them
// any that the node's own parent left open.
func sealDescriptors() error {
	open, err := os.ReadDir(descriptorDir)
	for _, entry := range open {
		if fd, err := strconv.Atoi(entry.Name()); err == nil && fd > syscall.Stderr {
			syscall.CloseOnExec(fd)
		}
	}
	return err
}

// start runs the program in a process group of its own, so that not even
// "kill -KILL 0" in the tree reaches the shim.
func (p program) start(stdin, stdout *os.File) (pid int, err error) {
	if p.SuspendAfter == 0 && p.Deadline.left() <= 0 {
		return 0, errors.New("the program was not started: " + heartbeatStopped)
	}
	if p.Walls != nil {
		if err := p.Walls.Raise(); err != nil {
			return 0, fmt.Errorf("build the sandbox: %w", err)
		}
	}
	if err := prepareThread(p.Spec); err != nil {
		return 0, err
	}
	if p.Dir != "" {
		// A failed chdir would be reported as if the program were missing.
		if _, err := os.Stat(p.Dir + "/."); err != nil {
			return 0, fmt.Errorf("enter the working directory %s: %w", p.Dir, errors.Unwrap(err))
		}
	}
	cmd := &exec.Cmd{
		Path:        p.Path,
		Args:        p.Args,
		Env:         append([]string{}, p.Env...), // nil would mean the shim's own
		Dir:         p.Dir,
		Stdin:       stdin,
		Stdout:      stdout,
		Stderr:      os.Stderr,
		SysProcAttr: programAttr(),
	}
	cmd.SysProcAttr.Credential = p.User
	if p.User != nil {
		// Only a pipe's owner can open it again, as /dev/stdout.
		for _, pipe := range []*os.File{stdin, stdout, os.Stderr} {
			if err := pipe.Chown(int(p.User.Uid), int(p.User.Gid)); err != nil {
				return 0, err
			}
		}
	}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	return cmd.Process.Pid, nil
}

// readOrders closes its channel when the node is gone, however that came about.
func readOrders(control *gob.Decoder) <-chan order {
	orders := make(chan order)
	go func() {
		defer close(orders)
		for {
			var o order
			if control.Decode(&o) != nil {
				return
			}
			orders <- o
		}
	}()
	return orders
}

const heartbeatStopped = "the node's heartbeat stopped"

const (
	// maxPause bounds every wait: Go's timers stand still during suspend, and
	// nothing announces that a process group has emptied.
	maxPause = 250 * time.Millisecond
	// minPause is the first wait for a dying tree. SIGCHLD cuts it short.
	minPause = time.Millisecond
	// reapBatch keeps a stream of dying orphans from starving all else.
	reapBatch = 256
	// collapseAfter is how long process 1 hunts its tree before it exits, and so
	// has the kernel do it, which no fork can outrun.
	collapseAfter = time.Second
)

// A target is the set of processes that an isolation can reach.
type target interface {
	// terminate asks the processes to end. It is called again and again, and
	// asks none of them twice.
	terminate()
	kill()
	// suspend stops the processes, and is called again and again. resume undoes it.
	suspend()
	resume()
	// empty reports the proof, given whether wait has just failed with ECHILD.
	empty(childless bool) bool
	// bound ends what passes a limit, and says so. leftRunning lists the program's commands.
	bound(limits sandbox.Plan, program int) string
	leftRunning(program int) []string
}

type phase int

const (
	running phase = iota
	terminating
	killing
)

// A supervisor is the shim's loop. One goroutine both reaps and signals, so the
// pid of a child cannot be reused between looking at it and signalling it.
type supervisor struct {
	isolation Isolation
	pid       int // the program's, until it is reaped
	grace     time.Duration
	until     instant
	// suspender is nil for a tree that dies at until.
	suspender *suspender
	limits    sandbox.Plan
	tell      func(report)

	phase phase
	since instant // when the phase began
	cause string  // why the shim killed the tree unasked
}

// run returns when the shim should exit, and reports whether it saw the tree dead.
func (s *supervisor) run(orders <-chan order) bool {
	program, listed, counted := s.pid, false, now()
	tree := newTarget(s.isolation, program)
	childEnded := make(chan os.Signal, 1)
	signal.Notify(childEnded, syscall.SIGCHLD)
	for {
		childless, more := s.reap()
		if tree.empty(childless) && s.pid == 0 {
			return true
		}
		if s.suspender != nil {
			s.since = min(s.since+s.suspender.look(), now()) // A sleep uses up no grace.
			s.suspender.hold(tree, s.phase == running)
		}
		s.checkClock()
		if s.phase == terminating && !listed {
			listed = true
			s.tell(report{Ending: tree.leftRunning(program)})
		}
		switch s.phase {
		case running:
			if -counted.left() >= maxPause/2 { // Not for each orphan that ends.
				if said := tree.bound(s.limits, program); said != "" {
					s.tell(report{Notice: said})
				}
				counted = now()
			}
		case terminating:
			tree.terminate()
		case killing:
			if s.isolation == Namespace && s.elapsed() > collapseAfter {
				return false
			}
			tree.kill()
			if s.pid != 0 {
				// It may have moved out of its own process group.
				_ = syscall.Kill(s.pid, syscall.SIGKILL)
			}
		}

		pause := s.pause()
		if more {
			pause = 0
		}
		select {
		case o, ok := <-orders:
			if ok {
				s.obey(o)
			} else {
				orders = nil
				s.advance(killing)
			}
		case <-childEnded:
		case <-time.After(pause):
		}
	}
}

func (s *supervisor) obey(o order) {
	switch {
	case o.Kill:
		s.advance(terminating)
	case s.suspender != nil:
		s.suspender.silent = 0
	default:
		s.until = o.Until
	}
}

// advance never goes back: a late heartbeat does not save a tree.
func (s *supervisor) advance(to phase) {
	if to > s.phase {
		s.phase, s.since = to, now()
	}
}

func (s *supervisor) elapsed() time.Duration { return -s.since.left() }

func (s *supervisor) checkClock() {
	switch {
	case s.phase != killing && s.until.left() <= 0:
		s.cause = heartbeatStopped
		s.advance(killing)
	case s.phase == terminating && s.elapsed() >= s.grace:
		s.advance(killing)
	}
}

// pause is how long to wait if nothing happens. It grows as a tree takes its time.
func (s *supervisor) pause() time.Duration {
	backoff := min(max(s.elapsed()/2, minPause), maxPause)
	switch s.phase {
	case running:
		return min(maxPause, s.until.left())
	case terminating:
		return min(backoff, s.until.left(), s.grace-s.elapsed())
	default:
		return backoff
	}
}

// reap collects children that have ended, and reports the program's end.
func (s *supervisor) reap() (childless, more bool) {
	for range reapBatch {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		switch {
		case errors.Is(err, syscall.EINTR):
		case pid <= 0:
			return errors.Is(err, syscall.ECHILD), false
		case pid == s.pid && !status.Stopped():
			s.pid = 0
			s.tell(report{Exited: s.describe(status)})
		}
	}
	return false, true
}

func (s *supervisor) describe(status syscall.WaitStatus) string {
	switch {
	case s.cause != "":
		return s.cause
	case status.Signaled():
		return "signal: " + status.Signal().String()
	default:
		return fmt.Sprintf("exit status %d", status.ExitStatus())
	}
}

// sleepGap is so long a time between two looks that the machine must have slept.
const sleepGap = 4 * maxPause

// A suspender stops a tree while its node alone stands still, as after Ctrl-Z. Nothing could
// then end the tree or hold it to a limit.
type suspender struct {
	patience time.Duration
	// silent is how long the shim has been running since it last heard the node.
	silent    time.Duration
	looked    instant
	suspended bool
}

// look counts the time since the last look, and returns it if the shim has slept too.
func (s *suspender) look() (slept instant) {
	before := s.looked
	s.looked = now()
	if since := s.looked - before; time.Duration(since) > sleepGap {
		return since
	}
	s.silent += time.Duration(s.looked - before)
	return 0
}

// hold keeps a running tree stopped for as long as the node is overdue.
func (s *suspender) hold(tree target, running bool) {
	overdue := running && s.silent >= s.patience
	if overdue {
		tree.suspend()
	} else if s.suspended {
		tree.resume()
	}
	s.suspended = overdue
}

// A group is the target of [ProcessGroup]. Its id cannot be reused while it has
// a member. The supervisor looks before each signal and at every pause, and
// stops for good once it finds none.
type group struct {
	id    int
	asked bool
}

func (g *group) terminate() {
	if !g.asked {
		g.asked = true
		signalGroup(g.id, syscall.SIGTERM)
		signalGroup(g.id, syscall.SIGCONT)
	}
}

func (g *group) kill() { signalGroup(g.id, syscall.SIGKILL) }

func (g *group) suspend() { signalGroup(g.id, syscall.SIGSTOP) }

func (g *group) resume() { signalGroup(g.id, syscall.SIGCONT) }

func (*group) bound(sandbox.Plan, int) string { return "" }

func (*group) leftRunning(int) []string { return nil }

func (g *group) empty(bool) bool { return errors.Is(syscall.Kill(-g.id, 0), syscall.ESRCH) }

// signalGroup refuses the ids that kill takes for "my own group" and "everyone".
func signalGroup(id int, sig syscall.Signal) {
	if id > 1 && id != syscall.Getpgrp() {
		_ = syscall.Kill(-id, sig)
	}
}
