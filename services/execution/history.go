package execution

import (
	"context"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/pkg/retry"
	"github.com/belay-run/belay/pkg/transcript"
	"github.com/belay-run/belay/pkg/wire"
)

// transcribe retells the conversation so far, for an agent that cannot restore its session.
func (e *environment) transcribe(ctx context.Context, order wire.Launch) (string, error) {
	t, err := transcript.Begin(ctx, e.node.bus.JS, e.seat.Project, order.Inherited, order.History)
	if err == nil && order.History > 0 {
		err = e.replay(ctx, order.History, transcript.Events, t.Add)
	}
	if err != nil {
		return "", err
	}
	return t.String(), nil
}

// replay passes the seat's events to see, each once and in order, from among the
// family's most events that end with last.
func (e *environment) replay(ctx context.Context, last, most uint64, see func(contracts.Event)) error {
	c, err := client.New(e.node.bus.Conn, e.seat.Project)
	if err != nil {
		return err
	}
	after := last - min(last, most)
	return retry.Do(ctx, e.log, "read the conversation", func() error {
		for event, err := range c.Watch(ctx, e.seat.Thread, after) {
			if err != nil {
				return err
			}
			if after = event.Seq; event.Child == e.seat.Child {
				see(event)
			}
			if after >= last {
				return nil
			}
		}
		return ctx.Err()
	})
}
