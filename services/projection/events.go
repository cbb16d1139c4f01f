package projection

import (
	"cmp"
	"context"
	"database/sql"
	"math"
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/thread"
)

const (
	selectAfter  = `SELECT event FROM events WHERE project = ? AND thread = ? AND seq > ? ORDER BY seq LIMIT ?`
	selectBefore = `
		SELECT event FROM events INDEXED BY events_by_child
		WHERE project = ? AND thread = ? AND child = ? AND seq < ? ORDER BY seq DESC LIMIT ?`
)

// storedEvent is an event, with its size in the database.
type storedEvent struct {
	contracts.Event
	size int
}

func (f *family) saveEvent(ctx context.Context, w *writer, e contracts.Event) (id int64, err error) {
	blob, err := contracts.MessagePack.Marshal(e)
	if err != nil {
		return 0, err
	}
	f.events = append(f.events, storedEvent{e, len(blob)})
	return w.insert(ctx, `INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)`, f.state.Ref.Project, f.state.Ref.Thread, e.Seq, e.Child, e.Type, blob)
}

func (r reader) Thread(ctx context.Context, ref contracts.Ref, child string) (contracts.Thread, error) {
	f := family{state: thread.New(ref)}
	err := r.each(ctx, `SELECT broken, state FROM families WHERE project = ? AND thread = ?`, []any{ref.Project, ref.Thread}, func(rows *sql.Rows) (bool, error) {
		var state []byte
		if err := rows.Scan(&f.broken, &state); err != nil {
			return false, err
		}
		return false, decodeBlob(state, f.state)
	})
	if err != nil {
		return contracts.Thread{}, err
	}
	view, no := f.view(child)
	if no != nil {
		return contracts.Thread{}, cmp.Or[error](r.deleted(ctx, ref), no)
	}
	return view, nil
}

func (r reader) Events(ctx context.Context, ref contracts.Ref, query contracts.EventsQuery) (page contracts.EventPage, err error) {
	if page.Events, err = r.after(ctx, ref, query.After, contracts.PageSize(query.Limit)); err != nil {
		return page, err
	}
	// Read second, the family's last event cannot come before the page's.
	err = r.each(ctx, `SELECT coalesce(max(seq), 0) FROM events WHERE project = ? AND thread = ?`, []any{ref.Project, ref.Thread},
		func(rows *sql.Rows) (bool, error) { return false, rows.Scan(&page.Seq) })
	if err == nil && page.Seq == 0 {
		return page, cmp.Or[error](r.deleted(ctx, ref), thread.Missing(ref))
	}
	return page, err
}

// after returns as many of the events after a seq as the limit and the room allow.
func (r reader) after(ctx context.Context, ref contracts.Ref, seq uint64, limit int) ([]contracts.Event, error) {
	events, err := r.events(ctx, selectAfter, ref.Project, ref.Thread, min(seq, math.MaxInt64), limit)
	if err == nil && len(events) == 0 {
		err = r.deleted(ctx, ref)
	}
	return events, err
}

func (r reader) Before(ctx context.Context, ref contracts.Ref, child string, seq uint64, limit int) (events []contracts.Event, full bool, err error) {
	events, err = r.events(ctx, selectBefore, ref.Project, ref.Thread, child, min(seq, math.MaxInt64), max(limit, 0))
	slices.Reverse(events)
	return events, len(events) == limit || r.room.left < 0, err
}

// events uses up the room of r, which is its caller's own copy.
func (r *reader) events(ctx context.Context, query string, args ...any) ([]contracts.Event, error) {
	if err := r.hasTexts(); err != nil {
		return nil, err
	}
	events := []contracts.Event{}
	err := r.each(ctx, query, args, func(rows *sql.Rows) (bool, error) {
		var (
			blob []byte
			e    contracts.Event
		)
		if err := rows.Scan(&blob); err != nil {
			return false, err
		}
		if err := decodeBlob(blob, &e); err != nil {
			return false, err
		}
		events = append(events, e)
		return r.room.take(e, len(blob)), nil
	})
	return events, err
}
