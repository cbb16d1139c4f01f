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
			answer, err := d.call(ctx, c)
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

func (d *dispatcher) call(ctx context.Context, c api.Call) (any, error) {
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
		return d.part(ctx, c)
	case contracts.VerbSchedules:
		state, err := d.load(ctx, c, new(contracts.Header))
		if err != nil {
			return nil, err
		}
		return state.Family.ScheduleList(), nil
	default:
		return nil, d.forward(ctx, c)
	}
}

// forward gives a command the same path as one that was published. The replica
// that decides it sends the receipt.
func (d *dispatcher) forward(ctx context.Context, c api.Call) error {
	// In the inbox, each made-up verb would have a backlog of its own.
	if !isCommand(c) || len(c.Body) > contracts.MaxBody {
		_, no := contracts.ParseCommand(c.Verb, c.Body)
		return no
	}
	// Its sender has moved on, and a Stop that came this late could hit a later run.
	if !d.awake.steady(time.Now()) {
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

// load reads a query, and the state that it is about.
func (d *dispatcher) load(ctx context.Context, c api.Call, query any) (journal.State, error) {
	if no := contracts.Parse(c.Body, query); no != nil {
		return journal.State{}, no
	}
	return d.existing(ctx, c.Ref)
}

func (d *dispatcher) existing(ctx context.Context, ref contracts.Ref) (journal.State, error) {
	state, err := d.journal.Load(ctx, ref)
	if err == nil && !state.Family.Exists() {
		return state, state.Family.Absent()
	}
	return state, err
}

func (d *dispatcher) get(ctx context.Context, c api.Call) (any, error) {
	var query contracts.Header
	state, err := d.load(ctx, c, &query)
	if err != nil {
		return nil, err
	}
	view, no := state.Family.ViewOf(query.Child)
	if no != nil {
		return nil, no
	}
	if view.WaitsFor, err = d.absence(ctx, state.Family, query.Child); err != nil {
		return nil, err
	}
	// Every message and request must show, so it is their text that gives way.
	for size := contracts.MaxInline; size > 0 && c.Size(view) > c.Room; size /= 4 {
		abridge(&view, size)
	}
	return view, nil
}

func abridge(view *contracts.Thread, size int) {
	for i := range view.Queue {
		if q := &view.Queue[i]; len(q.Text) > size {
			q.Text, q.Cut = contracts.Abridge(q.Text, size), true
		}
	}
	for i := range view.Requests {
		if r := &view.Requests[i]; r.Size()+len(r.Schema) > size {
			r.Action, r.Schema = r.Abridge(size), ""
		}
	}
}

// pageTime is how long a page of events may take to fill.
const pageTime = time.Second

func (d *dispatcher) events(ctx context.Context, c api.Call) (any, error) {
	var query struct {
		contracts.Header
		contracts.EventsQuery
	}
	state, err := d.load(ctx, c, &query)
	if err != nil {
		return nil, err
	}
	page, room := contracts.EventPage{Events: []contracts.Event{}, Seq: state.Family.Seq}, c.Room
	// Each commit is a read of its own, and a slow page would keep other queries waiting.
	var enough time.Time
	for event, err := range d.journal.Events(ctx, state, query.After) {
		if err != nil {
			return nil, err
		}
		if enough.IsZero() { // The search for the first one does not count, or it could be the only one.
			enough = time.Now().Add(pageTime)
		}
		if room -= c.Size(event) + 1; (room < 0 || time.Now().After(enough)) && len(page.Events) > 0 {
			break
		}
		if page.Events = append(page.Events, event); len(page.Events) == contracts.PageSize(query.Limit) {
			break
		}
	}
	return page, nil
}
