package dispatch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/api"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/dispatch/internal/queue"
)

var commandVerbs = contracts.CommandVerbs()

func isCommand(c api.Call) bool { return slices.Contains(commandVerbs, c.Verb) }

func (d *dispatcher) serveAPI(ctx context.Context, ready func()) error {
	return api.Serve(ctx, d.bus.Conn, d.log, "belay", ready, api.Endpoint{
		Name: "thread", Subject: "belay.api.*.>",
		Handle: func(ctx context.Context, c api.Call) (any, error) {
			answer, err := d.route(ctx, c)
			// A replica that stayed would go on taking queries from those that can answer.
			if errors.Is(err, journal.ErrNewerFormat) {
				d.fail(fmt.Errorf("thread %s: %w", c.Ref, err))
			}
			return answer, err
		},
		AtOnce: isCommand,
	})
}

// route answers a query itself, and leaves a command to its family's queue.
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
		return nil, d.accept(ctx, c)
	}
}

// accept gives a command to the replica that has its family. It never waits.
func (d *dispatcher) accept(ctx context.Context, c api.Call) error {
	// Each made-up verb would have a backlog of its own.
	if !isCommand(c) {
		_, no := contracts.ParseCommand(c.Verb, c.Body)
		return no
	}
	if no := contracts.CheckSize(c.Body); no != nil {
		return no
	}
	l := newLetter(contracts.CommandSubject(c.Ref, c.Verb), nil, c.Body)
	l.id, l.replyTo, l.traceparent = newID(), c.Reply, c.Traceparent
	switch {
	case d.frozeSince(l.since):
		return errOvertaken
	case !d.group.Has(c.Ref):
		return d.passOn(ctx, c, l)
	}
	if no := d.enqueue(ctx, l); no != nil {
		return no
	}
	return nil
}

// passOn repeats a command until the replica that has its family takes it, which after a
// failover may be this one. So it waits in a queue that is not the family's own.
func (d *dispatcher) passOn(ctx context.Context, c api.Call, l letter) error {
	header := nats.Header{headerID: {l.id}, contracts.HeaderReplyTo: {c.Reply}}
	if c.Traceparent != "" {
		header.Set(contracts.HeaderTraceparent, c.Traceparent)
	}
	relay := func() {
		if ctx.Err() != nil {
			d.refuse(l, errShuttingDown)
			return
		}
		if d.frozeSince(l.since) || time.Since(l.since) > times.Exchange {
			d.refuse(l, errOvertaken)
			return
		}
		// If no replica says so, one may have taken it all the same. A refusal could then be false.
		_, _ = d.bus.Insist(ctx, &nats.Msg{Subject: wire.DirectSubject(wire.FromClient, c.Ref, string(c.Verb)), Header: header, Data: c.Body})
	}
	if !d.passing.Add(c.Ref, queue.Job{Kind: l.subject, Bytes: len(c.Body), Run: relay}) {
		return errNoRoom
	}
	return nil
}
