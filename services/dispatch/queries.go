package dispatch

import (
	"context"
	"errors"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/api"
	"github.com/belay-run/belay/internal/journal"
)

// parseAndLoad reads a query, and the state that it is about.
func (d *dispatcher) parseAndLoad(ctx context.Context, c api.Call, query any) (journal.State, error) {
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
	state, err := d.parseAndLoad(ctx, c, &query)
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
	lifts, err := d.liftsWithin(ctx, state.Family, query.Child)
	if err != nil {
		return nil, err
	}
	view.LiftsWithinMS = lifts.Milliseconds()
	if err := d.markAway(ctx, view.Folders, state.Family.Archived && view.Workspace.Dir == ""); err != nil {
		return nil, err
	}
	if view.WaitsFor != nil && view.WaitsFor.Node == view.Node && view.Stays == "" {
		view.Stays = state.Family.Stranded(query.Child)
	}
	// Every message, request and folder must show, so it is their text that gives way.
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
	for i := range view.Folders {
		folder := &view.Folders[i]
		folder.Unsaved = contracts.Abridge(folder.Unsaved, size)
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
	state, err := d.parseAndLoad(ctx, c, &query)
	if err != nil {
		return nil, err
	}
	page, room := contracts.EventPage{Events: []contracts.Event{}, Seq: state.Family.Seq}, c.Room
	// Each commit is a read of its own, and a slow page would keep other queries waiting.
	var enough time.Time
	for event, err := range d.journal.Events(ctx, state, query.After) {
		if errors.Is(err, journal.ErrBehind) {
			break // The page's seq tells the reader to ask for the rest.
		}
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

func (d *dispatcher) schedules(ctx context.Context, c api.Call) (any, error) {
	state, err := d.parseAndLoad(ctx, c, new(contracts.Header))
	if err != nil {
		return nil, err
	}
	return state.Family.ScheduleList(), nil
}
