// Package signals decides what Ctrl-C and its kind do to a command.
package signals

import (
	"context"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/belay-run/belay/services/cli/internal/exit"
)

const (
	// duplicateWindow is how long after the first signal another counts as the same one. timeout(1)
	// signals its child and then their group, and systemd can send SIGHUP after SIGTERM.
	duplicateWindow = time.Second
	// exitGrace is how long a guarded command may take to end after the second signal.
	// It cannot end at all while no one reads its output.
	exitGrace = 2 * time.Second
)

// Handler ends the command's context at the first signal. At the second it ends the
// program, though never before a guard has returned.
type Handler struct {
	// Forced ends at the second signal, when a guarded command is to wait no longer.
	Forced context.Context
	caught chan os.Signal
	guard  atomic.Pointer[func()]
}

// Supervise runs a command, and returns its exit code.
func (h *Handler) Supervise(command func(context.Context) int) int {
	ctx, interrupt := context.WithCancel(context.Background())
	defer interrupt()
	forced, force := context.WithCancel(context.Background())
	defer force()
	h.caught, h.Forced = make(chan os.Signal, 2), forced
	signal.Notify(h.caught, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // As it is under nohup.
		signal.Notify(h.caught, syscall.SIGHUP)
	}

	done := make(chan int, 1)
	go func() { done <- command(ctx) }()
	var first time.Time
	for {
		select {
		case code := <-done:
			return code
		case <-h.caught:
		}
		// A guard that is not yet set has nothing to do, as its command will find ctx ended.
		switch guard := h.guard.Load(); {
		case first.IsZero():
			first = time.Now()
			interrupt()
		case guard == nil:
			return exit.Interrupted
		case time.Since(first) > duplicateWindow:
			(*guard)()
			force()
			select {
			case code := <-done:
				return code
			case <-time.After(exitGrace):
				return exit.Interrupted
			}
		}
	}
}

// Guard makes secure the last thing that happens before repeated signals end the program.
// From here on SIGQUIT is a signal like the others, and a write to a closed pipe only fails.
func (h *Handler) Guard(secure func()) {
	h.guard.Store(&secure)
	signal.Notify(h.caught, syscall.SIGQUIT)
	// A broken connection to NATS raises SIGPIPE too, so the signal itself means nothing.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
}
