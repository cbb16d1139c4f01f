package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/pkg/client"
)

const (
	// lookEvery is how often a command that waits asks whether Belay can get on.
	lookEvery = 5 * time.Second
	// stallLimit is longer than a failover, or a restart of a server.
	stallLimit = 20 * time.Second
)

// stall tells a wait for work that takes its time from one that cannot end, because the
// store takes no writes or Belay does not answer. No event could tell of either.
type stall struct {
	client *client.Client
	thread string
	// since is when the present stall was first seen, and reason what it is.
	since, looked time.Time
	reason        string
}

func newStall(c *client.Client, thread string) *stall {
	return &stall{client: c, thread: thread, looked: time.Now()}
}

// look returns a remark if a stall has begun. It asks nothing before lookEvery has passed.
func (s *stall) look(ctx context.Context) (remark string) {
	if time.Since(s.looked) < lookEvery {
		return ""
	}
	s.looked = time.Now()
	was := s.reason
	if s.reason = s.find(ctx); was != "" || s.reason == "" || ctx.Err() != nil {
		return ""
	}
	s.since = s.looked
	return fmt.Sprintf("Waiting, as %s.", s.reason)
}

func (s *stall) find(ctx context.Context) string {
	health, err := bus.AskHealth(ctx, s.client.Conn())
	if err != nil { // An earlier dispatch, or earlier credentials, get no answer to that either.
		if _, err := s.client.Get(ctx, s.thread); errors.Is(err, client.ErrUnavailable) {
			return "NATS or dispatch does not answer: check that both run"
		}
	} else if err := health.Err(); err != nil {
		return err.Error()
	}
	return ""
}

// awaited calls wait, for something that a node is doing for a thread. That has its own
// limits there, so this gives up only on a stall. It says what it waits for, if that takes long.
func awaited[T any](ctx context.Context, a *app, thread, what string, wait func(context.Context) (T, error)) (T, error) {
	ctx, end := context.WithCancelCause(ctx)
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		for s, n := newStall(a.client, thread), 1; ; n++ {
			select {
			case <-time.After(lookEvery):
			case <-ctx.Done():
				return
			}
			a.remark(s.look(ctx))
			switch {
			case s.reason != "" && time.Since(s.since) >= stallLimit-lookEvery:
				end(fail(exitUnreachable, "unreachable", "gave up waiting for %s, as %s", what, s.reason))
			case s.reason == "" && n == 3:
				a.note("Waiting for %s.", what)
			}
		}
	}()
	result, err := wait(ctx)
	if stalled, ok := errors.AsType[*failure](context.Cause(ctx)); ok && err != nil {
		err = stalled
	}
	end(nil)
	<-watched
	return result, err
}

// whyNotStored adds the store's trouble to the error of a command that met silence. A
// stream that cannot write gives no answer.
func (a *app) whyNotStored(ctx context.Context, err error) error {
	health, unanswered := bus.AskHealth(ctx, a.client.Conn())
	if unanswered != nil || health.Err() == nil {
		return err
	}
	f := explain(err)
	f.Detail += "; " + health.Err().Error()
	return f
}
