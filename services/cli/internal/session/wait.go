package session

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/exit"
)

const (
	// checkEvery is how often a command that waits asks whether Belay can get on.
	checkEvery = 5 * time.Second
	// stallLimit is longer than a failover, or a restart of a server.
	stallLimit = 20 * time.Second
)

// StallDetector tells a wait for work that takes its time from one that cannot end, because the
// store takes no writes or Belay does not answer. No event could tell of either.
type StallDetector struct {
	client *client.Client
	thread string
	// since is when the present stall was first seen, and reason what it is.
	since, checked time.Time
	reason         string
}

// NewStallDetector is for a wait on a thread that begins now.
func NewStallDetector(c *client.Client, thread string) *StallDetector {
	return &StallDetector{client: c, thread: thread, checked: time.Now()}
}

// Check returns a remark if a stall has begun. It asks nothing before checkEvery has passed.
func (s *StallDetector) Check(ctx context.Context) (remark string) {
	if time.Since(s.checked) < checkEvery {
		return ""
	}
	s.checked = time.Now()
	known := s.reason != ""
	s.reason = s.find(ctx)
	if known || s.reason == "" || ctx.Err() != nil {
		return ""
	}
	s.since = s.checked
	return fmt.Sprintf("Waiting, as %s.", s.reason)
}

func (s *StallDetector) find(ctx context.Context) string {
	health, err := bus.AskHealth(ctx, s.client.Conn())
	if err != nil { // That alone is no stall: an older dispatch, or older credentials, get no answer either.
		if _, err := s.client.Get(ctx, s.thread); errors.Is(err, client.ErrUnavailable) {
			return "NATS or dispatch does not answer: check that both run"
		}
	} else if err := health.Err(); err != nil {
		return err.Error()
	}
	return ""
}

// Await calls wait, for something that a node is doing for a thread. That has its own
// limits there, so this gives up only on a stall. It says what it waits for, if that takes long.
func Await[T any](ctx context.Context, t *Thread, what string, wait func(context.Context) (T, error)) (T, error) {
	ctx, end := context.WithCancelCause(ctx)
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		for s, n := NewStallDetector(t.Client, t.Name), 1; ; n++ {
			select {
			case <-time.After(checkEvery):
			case <-ctx.Done():
				return
			}
			t.Remark(s.Check(ctx))
			switch {
			case s.reason != "" && time.Since(s.since) >= stallLimit-checkEvery:
				end(exit.Unreachablef("gave up waiting for %s, as %s", what, s.reason))
			case s.reason == "" && n == 3:
				t.Note("Waiting for %s.", what)
			}
		}
	}()
	result, err := wait(ctx)
	if stalled, ok := errors.AsType[*exit.Failure](context.Cause(ctx)); ok && err != nil {
		err = stalled
	}
	end(nil)
	<-watched
	return result, err
}

// AwaitStop waits for the outcome of a Stop that was accepted.
func (t *Thread) AwaitStop(ctx context.Context, receipt contracts.Receipt) (*contracts.StopSettled, error) {
	wait := func(ctx context.Context) (*contracts.StopSettled, error) {
		return t.Client.AwaitStop(ctx, t.Name, receipt)
	}
	settled, err := Await(ctx, t, "the agent's processes to end", wait)
	if err != nil {
		return nil, exit.Explain(err).
			Try("The Stop stands. To wait for its outcome: %s", t.Suggest("stop %s --id %s", t.Args(), receipt.ID))
	}
	return settled, nil
}

// StopFailure returns an error if a Stop could not show that the agent is dead.
func (t *Thread) StopFailure(settled *contracts.StopSettled) error {
	if settled.Outcome != contracts.StopFailed {
		return nil
	}
	return exit.Fail(exit.StopFailed, "stop_failed",
		"the agent may still be alive, so the thread is quarantined: %s", settled.Detail).
		Try("Bring its node back, or make sure that the agent is dead and run %s. "+
			"If it is a child's, as %s tells, name that with --child.",
			t.Suggest("recover %s", t.Args()), t.Suggest("show %s", t.Name))
}

// withStoreTrouble adds what is wrong with the store, if anything, to the error of a command
// that met silence. A stream that cannot write gives no answer.
func (s *Session) withStoreTrouble(ctx context.Context, err error) error {
	health, unanswered := bus.AskHealth(ctx, s.Client.Conn())
	if unanswered != nil || health.Err() == nil {
		return err
	}
	f := exit.Explain(err)
	f.Detail += "; " + health.Err().Error()
	return f
}
