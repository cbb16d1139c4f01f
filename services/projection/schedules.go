package projection

import (
	"context"

	"github.com/belay-run/belay/contracts"
)

// The order is not that of the next firing, which would move rows past a cursor.
const selectSchedules = `
	SELECT seq, thread, 0, schedule FROM schedules
	WHERE project = ? AND (thread, seq) > (?, ?)
	ORDER BY thread, seq`

func (r reader) Schedules(ctx context.Context, project string, query contracts.ListQuery) (page contracts.SchedulePage, err error) {
	var from cursor
	if err := from.parse(contracts.VerbSchedules, query.Cursor); err != nil {
		return page, err
	}
	page.Schedules, page.Next, err = readPage[contracts.ThreadSchedule](ctx, r, contracts.VerbSchedules, query.Limit, selectSchedules, project, from.thread, from.rank)
	return page, err
}

// saveSchedules rewrites the rows of the schedules that a commit's events are about.
func (f *family) saveSchedules(ctx context.Context, w *writer, events []contracts.Event) (err error) {
	for _, e := range events {
		switch d := e.Data.(type) {
		case *contracts.ScheduleAdded:
			err = f.saveSchedule(ctx, w, d.ID, e.Seq)
		case *contracts.ScheduleFired:
			err = f.saveSchedule(ctx, w, d.Schedule, e.Seq)
		case *contracts.ScheduleRemoved:
			err = f.saveSchedule(ctx, w, d.Schedule, e.Seq)
		default:
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *family) saveSchedule(ctx context.Context, w *writer, id string, seq uint64) error {
	ref := f.state.Ref
	for _, s := range f.state.ScheduleList().Schedules {
		if s.ID != id {
			continue
		}
		schedule, err := contracts.MessagePack.Marshal(contracts.ThreadSchedule{Thread: ref.Thread, Scheduled: s})
		if err == nil {
			err = w.exec(ctx, `INSERT INTO schedules VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET schedule = excluded.schedule`,
				ref.Project, ref.Thread, id, seq, schedule)
		}
		return err
	}
	return w.exec(ctx, `DELETE FROM schedules WHERE project = ? AND thread = ? AND id = ?`, ref.Project, ref.Thread, id)
}
