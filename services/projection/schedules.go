package projection

import (
	"context"
	"database/sql"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/api"
)

// The order is not that of the next firing, which would move rows past a cursor.
const selectSchedules = `
	SELECT seq, thread, 0, schedule FROM schedules
	WHERE project = ? AND (thread, seq) > (?, ?)
	ORDER BY thread, seq`

func (r *replica) schedules(ctx context.Context, c api.Call) (page contracts.SchedulePage, err error) {
	var query contracts.ListQuery
	if no := contracts.Parse(c.Body, &query); no != nil {
		return page, no
	}
	var from cursor
	if err := from.parse(c.Verb, query.Cursor); err != nil {
		return page, err
	}
	if err := r.catchUp(ctx); err != nil {
		return page, err
	}
	page.Schedules, page.Next, err = readPage[contracts.ThreadSchedule](ctx, r.store, c, query.Limit, selectSchedules, c.Project, from.thread, from.rank)
	return page, err
}

// saveSchedules rewrites the rows of the schedules that a commit's events are about.
func (f *family) saveSchedules(ctx context.Context, tx *sql.Tx, events []contracts.Event) (err error) {
	for _, e := range events {
		switch d := e.Data.(type) {
		case *contracts.ScheduleAdded:
			err = f.saveSchedule(ctx, tx, d.ID, e.Seq)
		case *contracts.ScheduleFired:
			err = f.saveSchedule(ctx, tx, d.Schedule, e.Seq)
		case *contracts.ScheduleRemoved:
			err = f.saveSchedule(ctx, tx, d.Schedule, e.Seq)
		default:
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *family) saveSchedule(ctx context.Context, tx *sql.Tx, id string, seq uint64) error {
	ref := f.state.Ref
	for _, s := range f.state.ScheduleList().Schedules {
		if s.ID != id {
			continue
		}
		schedule, err := contracts.MessagePack.Marshal(contracts.ThreadSchedule{Thread: ref.Thread, Scheduled: s})
		if err == nil {
			_, err = tx.ExecContext(ctx, `INSERT INTO schedules VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET schedule = excluded.schedule`,
				ref.Project, ref.Thread, id, seq, schedule)
		}
		return err
	}
	_, err := tx.ExecContext(ctx, `DELETE FROM schedules WHERE project = ? AND thread = ? AND id = ?`, ref.Project, ref.Thread, id)
	return err
}
