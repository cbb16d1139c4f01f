package execution

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/driver"
)

// teardown ends the worker's environment, whatever the cause. It reports whether
// dispatch has heard that every process is dead.
func (w *worker) teardown() (heard bool) {
	e, n := w.env, w.node
	defer func() {
		e.held.release(w.link.latest(), heard)
		w.link.attach(nil)
		w.env = nil
		n.slots.free()
		e.dispose()
	}()

	cause := context.Cause(e.ctx)
	_, crashed := errors.AsType[crash](cause)
	if !crashed {
		e.announce(cause)
		e.cancelTurn()
	} else {
		e.agent.Abandon()
	}
	stderr, err := e.kill()
	var saved []wire.Item
	if err == nil {
		saved = e.lastCheckpoint()
	}
	if w.restGit(); err == nil {
		err = w.proveGit()
	}
	if crashed {
		// Only its last output shows whether the agent finished before it went.
		if reply := e.endTurn(); reply != nil {
			e.outbox.putLast(append(saved, finished(reply))...)
			saved = nil
		}
		e.announce(cause)
	} else if e.agent != nil {
		e.endTurn()
	}

	last := wire.Item{Released: &wire.Released{Stderr: stderr}}
	if err != nil {
		e.log.Error("an environment may still be alive", "epoch", e.epoch, "error", err)
		last = wire.Item{Unproven: fmt.Sprintf("node %s could not show that the agent is dead: %v", n.name, err)}
	} else if w.release(n.reporting, e.epoch) != nil {
		return false
	}
	select {
	case <-e.outbox.putLast(append(saved, last)...):
		// At a shutdown, the report may only have been left in the inbox.
		return err == nil && w.link.latest().Epoch != e.epoch
	case <-n.reporting.Done():
		return false
	}
}

// announce tells dispatch of a teardown that it did not order.
func (e *environment) announce(cause error) {
	closing := &contracts.EnvironmentClosing{Reason: contracts.CloseFailure, Error: contracts.Abridge(cause.Error(), 2*contracts.MaxReason), Cause: driver.FailureOf(cause).Cause}
	switch {
	case errors.Is(cause, errOrdered):
		return
	case errors.Is(cause, errIdle):
		closing = &contracts.EnvironmentClosing{Reason: contracts.CloseIdle}
	case errors.Is(cause, errShutdown):
		closing.Reason = contracts.CloseShutdown
	}
	_, crashed := errors.AsType[crash](cause)
	e.outbox.Put(wire.Item{Closing: closing, Fenced: crashed && e.fenced()})
}

// cancelTurn gives the agent its chance to stop by itself.
func (e *environment) cancelTurn() {
	if e.agent == nil {
		return
	}
	ctx, cancel := awake.WithTimeout(e.node.reporting, e.node.config.CancelGrace)
	defer cancel()
	// Orders for a restart may still hold the prompt. If it cannot be passed, it
	// goes back to the queue.
	if orders := e.link.latest(); orders.Teardown {
		_ = e.pass(ctx, orders)
	}
	if e.agent.Cancel(); e.settled == nil {
		return
	}
	select {
	case <-e.settled:
	case <-e.tree.Exited():
	case <-ctx.Done():
	}
}

// kill ends the tree, and reads its output to the end.
func (e *environment) kill() (stderr string, err error) {
	if e.tree == nil {
		return "", nil
	}
	// The shim goes on killing after this, and its record will say when it is done.
	ctx, cancel := awake.WithTimeout(e.node.reporting, e.node.config.KillGrace+e.node.config.StopTimeout)
	defer cancel()
	err = e.tree.Kill(ctx)
	e.node.heart.forget(e.tree)

	e.outbox.setBounded(false)
	select {
	case <-e.outputRead:
	case <-time.After(time.Second): // A process that the proof does not cover has the pipe.
	}
	stdin, stdout := e.tree.Pipes()
	_, _ = stdin.Close(), stdout.Close()
	<-e.outputRead
	return strings.ToValidUTF8(strings.TrimSpace(e.tree.Stderr()), "\uFFFD"), err
}

// restGit ends the environment's git worker, as a seat has one at a time. Whether that
// is dead is for its record to say.
func (w *worker) restGit() {
	if w.env == nil || w.env.files == nil {
		return
	}
	if err := w.env.files.Rest(); err != nil {
		w.log.Warn("git's worker ended badly", "error", err)
	}
}

// proveGit shows that no filter has outlived the last checkpoint.
func (w *worker) proveGit() error {
	ctx, cancel := awake.WithTimeout(context.WithoutCancel(w.node.reporting), w.node.config.StopTimeout)
	defer cancel()
	return gitWorker{w.node, w.seat}.prove(ctx)
}

// release removes the lease and the record of an environment that is proven dead.
func (w *worker) release(ctx context.Context, epoch uint64) error {
	w.forgetRecord(epoch)
	return retry.Do(ctx, w.log, "release the lease", func() error {
		if err := w.node.leases.Set(ctx, w.seat.Key(), epoch, nil); !errors.Is(err, bus.ErrSuperseded) {
			return err
		}
		return nil
	})
}

func (w *worker) forgetRecord(epoch uint64) {
	if err := os.Remove(w.node.recordOf(w.seat, epoch)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		w.log.Warn("a record was left behind", "error", err)
	}
}

// proveDead speaks for an environment that this worker does not have: one of an
// earlier incarnation, or one whose teardown proved nothing. It reports whether
// dispatch no longer waits for it.
func (w *worker) proveDead(ctx context.Context, epoch uint64) bool {
	n := w.node
	orders, err := w.link.exchange(ctx, wire.Report{})
	switch {
	case err != nil:
		return false
	case orders.Epoch != epoch:
		w.forgetRecord(epoch)
		return true
	case !wire.SameFolder(n.incarnation, orders.Incarnation):
		w.log.Warn("a lost environment has its record in another data folder: only recover can lift the quarantine", "epoch", epoch)
		return false
	}
	// Without a record, the tree was either never started or already proven dead.
	if err = n.machine.Prove(ctx, n.recordOf(w.seat, epoch)); err == nil || errors.Is(err, fs.ErrNotExist) {
		err = w.proveGit()
	}
	if err != nil {
		w.log.Warn("a lost environment cannot be shown to be dead", "epoch", epoch, "error", err)
		return false
	}
	if w.release(ctx, epoch) != nil {
		return false
	}
	orders, err = w.link.exchange(ctx, wire.Report{Epoch: epoch, Number: orders.Reports + 1, Items: []wire.Item{{Released: &wire.Released{}}}})
	return err == nil && orders.Epoch != epoch
}
