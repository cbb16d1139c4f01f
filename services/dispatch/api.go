package dispatch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/api"
	"github.com/belay-run/belay/pkg/blob"
	"github.com/belay-run/belay/pkg/bus"
	"github.com/belay-run/belay/pkg/journal"
)

var commandVerbs = contracts.CommandVerbs()

func isCommand(c api.Call) bool { return slices.Contains(commandVerbs, c.Verb) }

func (d *dispatcher) serveAPI(ctx context.Context, ready func()) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	err := api.Serve(ctx, d.bus.Conn, d.log, "belay", ready, api.Endpoint{
		Name: "thread", Subject: "belay.api.*.>",
		Handle: func(ctx context.Context, c api.Call) (any, error) {
			answer, err := d.route(ctx, c)
			// A replica that stayed would go on taking queries from those that can answer.
			if errors.Is(err, journal.ErrNewerFormat) {
				fail(fmt.Errorf("thread %s: %w", c.Ref, err))
			}
			return answer, err
		},
		InOrder: isCommand,
	})
	if cause := context.Cause(ctx); errors.Is(cause, journal.ErrNewerFormat) {
		return cause
	}
	return err
}

// route answers a query itself, and leaves a command to the inbox.
func (d *dispatcher) route(ctx context.Context, c api.Call) (any, error) {
	switch c.Verb {
	case contracts.VerbGet:
		return d.get(ctx, c)
	case contracts.VerbEvents:
		return d.events(ctx, c)
	case contracts.VerbStore:
		return struct{}{}, blob.Create(ctx, d.bus.JS, c.Project)
	case contracts.VerbChanges:
		return d.changes(ctx, c)
	case contracts.VerbCheckpoint:
		return d.checkpointPart(ctx, c)
	case contracts.VerbSchedules:
		return d.schedules(ctx, c)
	default:
		return nil, d.forward(ctx, c)
	}
}

// forward gives a command the same path as one that was published. The replica
// that decides it sends the receipt.
func (d *dispatcher) forward(ctx context.Context, c api.Call) error {
	// In the inbox, each made-up verb would have a backlog of its own.
	if !isCommand(c) {
		_, no := contracts.ParseCommand(c.Verb, c.Body)
		return no
	}
	if no := contracts.CheckSize(c.Body); no != nil {
		return no
	}
	// Its sender has moved on, and a Stop that came this late could hit a later run.
	// If NATS is in this process, it was frozen too, and nothing has overtaken anything.
	if d.resident == nil && !d.awake.steady(time.Now()) {
		return contracts.Refuse(contracts.CodeBusy, "this replica of dispatch was frozen, and later commands may have overtaken this one: send it again")
	}
	// Even a short stay in the inbox would take from the reserve.
	if store := d.store.Usage(); store.Past(bus.ReserveMark) && !hasRoom(c.Verb, store) {
		return store.Refusal()
	}
	// Copying here holds up this thread alone. What is left undone, or goes wrong,
	// the partition meets again.
	if c.Verb == contracts.VerbFork {
		if fork, no := contracts.ParseCommand(c.Verb, c.Body); no == nil {
			_, _ = d.prepareFork(ctx, c.Ref, fork.(*contracts.Fork))
		}
	}
	header := nats.Header{contracts.HeaderReplyTo: {c.Reply}}
	if c.Traceparent != "" {
		header.Set(contracts.HeaderTraceparent, c.Traceparent)
	}
	_, err := d.bus.Publish(ctx, &nats.Msg{Subject: contracts.CommandSubject(c.Ref, c.Verb), Header: header, Data: c.Body})
	switch {
	case bus.IsSubjectFull(err):
		return bus.BacklogFull()
	case bus.IsStoreFull(err):
		return bus.StoreFull()
	}
	return err
}
