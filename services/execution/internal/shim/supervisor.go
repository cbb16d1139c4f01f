package shim

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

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
	// leash is nil for a tree that dies at until.
	leash *leash
	tell  func(report)

	phase phase
	since instant // when the phase began
	cause string  // why the shim killed the tree unasked
}

// run returns when the shim should exit, and reports whether it saw the tree dead.
func (s *supervisor) run(orders <-chan order) bool {
	tree := newTarget(s.isolation, s.pid)
	childEnded := make(chan os.Signal, 1)
	signal.Notify(childEnded, syscall.SIGCHLD)
	for {
		childless, more := s.reap()
		if tree.empty(childless) && s.pid == 0 {
			return true
		}
		if s.leash != nil {
			s.since = min(s.since+s.leash.look(), now()) // A sleep uses up no grace.
			s.leash.hold(tree, s.phase == running)
		}
		s.checkClock()
		switch s.phase {
		case running:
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
	case s.leash != nil:
		s.leash.silent = 0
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
