package execution

import (
	"context"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/transcript"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/pkg/client"
)

// transcribe retells the conversation so far, for an agent that cannot restore its session.
func (e *environment) transcribe(ctx context.Context, order wire.Launch) (string, error) {
	spans := order.Spans
	if len(spans) == 0 {
		spans = []wire.Span{{Through: order.History}}
	}
	t, err := transcript.Read(ctx, e.node.bus.JS, transcript.Source{
		Project: e.seat.Project, Inherited: order.Inherited, Spans: spans, Patience: e.node.config.StartTimeout / 2,
		Replay: func(ctx context.Context, span wire.Span, see func(contracts.Event)) error {
			return e.replaySpan(ctx, e.seat.Child, span, see)
		},
	})
	if err != nil {
		return "", err
	}
	return t.String(), nil
}

// replay passes the seat's events to see, each once and in order, from among the
// family's most events that end with last.
func (e *environment) replay(ctx context.Context, last, most uint64, see func(contracts.Event)) error {
	return e.replaySpan(ctx, e.seat.Child, wire.Span{After: last - min(last, most), Through: last}, see)
}

// replaySpan passes on the events of one thread of the family.
func (e *environment) replaySpan(ctx context.Context, child string, span wire.Span, see func(contracts.Event)) error {
	c, err := client.New(e.node.bus.Conn, e.seat.Project)
	if err != nil {
		return err
	}
	after := span.After
	return retry.Do(ctx, e.log, "read the conversation", func() error {
		for event, err := range c.Watch(ctx, e.seat.Thread, after) {
			if err != nil {
				return err
			}
			if after = event.Seq; event.Child == child {
				see(event)
			}
			if after >= span.Through {
				return nil
			}
		}
		return ctx.Err()
	})
}
