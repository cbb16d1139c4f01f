package cli

import (
	"context"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// echo is how long after the first signal another counts as the same one. timeout(1)
	// signals its child and then their group, and systemd can send SIGHUP after SIGTERM.
	echo = time.Second
	// lastWords is how long a guarded command may take to end once the user has insisted.
	// It cannot end at all while no one reads its output.
	lastWords = 2 * time.Second
)

// signals decides what a signal does. The first ends the command's context, and the
// second ends the program, though never before a guard has returned.
type signals struct {
	caught chan os.Signal
	// insisted ends when a guarded command is to wait no longer.
	insisted context.Context
	guarding atomic.Pointer[func()]
}

// supervise runs a command, and returns its exit code.
func (s *signals) supervise(command func(context.Context) int) int {
	ctx, interrupt := context.WithCancel(context.Background())
	defer interrupt()
	insisted, insist := context.WithCancel(context.Background())
	defer insist()
	s.caught, s.insisted = make(chan os.Signal, 2), insisted
	signal.Notify(s.caught, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // As it is under nohup.
		signal.Notify(s.caught, syscall.SIGHUP)
	}

	done := make(chan int, 1)
	go func() { done <- command(ctx) }()
	var first time.Time
	for {
		select {
		case code := <-done:
			return code
		case <-s.caught:
		}
		// A guard that is not yet set has nothing to do, as its command will find ctx ended.
		switch guard := s.guarding.Load(); {
		case first.IsZero():
			first = time.Now()
			interrupt()
		case guard == nil:
			return exitInterrupted
		case time.Since(first) > echo:
			(*guard)()
			insist()
			select {
			case code := <-done:
				return code
			case <-time.After(lastWords):
				return exitInterrupted
			}
		}
	}
}

// guard makes secure the last thing that happens before repeated signals end the program.
// From here on SIGQUIT is a signal like the others, and a write to a closed pipe only fails.
func (s *signals) guard(secure func()) {
	s.guarding.Store(&secure)
	signal.Notify(s.caught, syscall.SIGQUIT)
	// A broken connection to NATS raises SIGPIPE too, so the signal itself means nothing.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
}
