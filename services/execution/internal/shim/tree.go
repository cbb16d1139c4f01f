package shim

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"
)

// ErrUnproven means that processes of a tree may still be alive, and that
// waiting longer will not settle it.
var ErrUnproven = errors.New("the agent's processes are not proven dead")

// A Tree is a program and all its descendants. Its methods are safe for
// concurrent use.
type Tree struct {
	// Stdin and Stdout are pipes to the program. Close unblocks a Write or a
	// Read. Kill leaves them open, so that the output can be read to its end.
	Stdin  io.WriteCloser
	Stdout io.ReadCloser

	isolation Isolation
	shim      *child
	stderr    *tail

	extending sync.Mutex
	deadlines chan instant // holds the latest one that is not yet sent
	kill      chan struct{}
	killOnce  sync.Once

	// watch sets each value before it closes the channel above it.
	started  chan struct{}
	startErr error
	exited   chan struct{}
	reason   string
	done     chan struct{}
	verdict  error
}

// Pipes returns Stdin and Stdout.
func (t *Tree) Pipes() (io.WriteCloser, io.ReadCloser) { return t.Stdin, t.Stdout }

// Extend replaces the tree's deadline, and never blocks. When the deadline
// passes, the shim kills the tree with no grace.
func (t *Tree) Extend(until time.Time) {
	t.extending.Lock()
	defer t.extending.Unlock()
	select {
	case <-t.deadlines:
	default:
	}
	t.deadlines <- instantOf(until)
}

// Exited is closed when the program, or the shim, has ended. Descendants may
// live on until [Tree.Kill].
func (t *Tree) Exited() <-chan struct{} { return t.exited }

// ExitReason says how the program ended. It is empty until [Tree.Exited].
func (t *Tree) ExitReason() string {
	select {
	case <-t.exited:
		return t.reason
	default:
		return ""
	}
}

// Stderr returns the last 4 KiB that the tree has written to its stderr.
func (t *Tree) Stderr() string { return t.stderr.String() }

// Kill sends SIGTERM to every process of the tree, and SIGKILL after the grace.
// It returns nil once they are proven dead, or else [ErrUnproven]. If ctx ends
// first the killing goes on, and Kill may be called again.
func (t *Tree) Kill(ctx context.Context) error {
	t.killOnce.Do(func() {
		t.kill <- struct{}{}
		go t.shim.nudgeUntil(t.done)
	})
	select {
	case <-t.done:
	case <-ctx.Done():
	}
	select {
	case <-t.done:
		return t.verdict
	default:
		return ctx.Err()
	}
}

// sendOrders is the one place that a full control pipe can block.
func (t *Tree) sendOrders() {
	for {
		var next order
		select {
		case next.Until = <-t.deadlines:
		case <-t.kill:
			next.Kill = true
		case <-t.done:
			return
		}
		if t.shim.encoder.Encode(next) != nil {
			return // The shim is gone, which watch reports.
		}
	}
}

// watch follows the shim's reports to their end, and reaps it.
func (t *Tree) watch() {
	// A shim that dies here may have started the program, so the caller gets a
	// tree, and learns from Kill what can be proven.
	if first, err := t.shim.next(); err == nil && first.Failure != nil {
		t.shim.wait()
		t.startErr = first.Failure
		close(t.started)
		return
	}
	close(t.started)

	dead := false
	for r, err := t.shim.next(); err == nil; r, err = t.shim.next() {
		if r.Exited != "" {
			t.reason = r.Exited
			close(t.exited)
		}
		dead = dead || r.Dead
	}
	state := t.shim.wait()
	t.stderr.close()

	if t.reason == "" {
		t.reason = fmt.Sprintf("the shim ended (%v)", state)
		close(t.exited)
	}
	// Process 1 cannot be reaped before the rest of its namespace has been.
	collapsed := t.isolation == Namespace && state != nil
	if !dead && !collapsed {
		t.verdict = fmt.Errorf("%w: their %s shim ended before them (%v)", ErrUnproven, t.isolation, state)
	}
	close(t.done)
}
