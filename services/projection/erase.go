package projection

import (
	"context"
	"database/sql"
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/thread"
)

// A passage has the id of one of its family's events.
const selectNextText = `
	SELECT p.id, e.seq, p.growing, p.text FROM events e CROSS JOIN passages p USING (id)
	WHERE e.project = ? AND e.thread = ? AND e.seq > ? ORDER BY e.seq LIMIT 1`

func isTombstone(e contracts.Event) bool {
	_, is := e.Data.(*contracts.ThreadDeleted)
	return is
}

// erase removes every row of a family. It needs nothing of the commits before the
// tombstone, which a replica may have seen all, some or none of.
func (f *family) erase(ctx context.Context, w *writer) error {
	ref := f.state.Ref
	for seq := uint64(0); ; {
		p := passage{ref: ref}
		found, err := w.lookUp(ctx, selectNextText, []any{ref.Project, ref.Thread, seq}, &p.id, &seq, &p.growing, &p.text)
		if err != nil {
			return err
		}
		if !found {
			break
		}
		if err := f.drop(ctx, w, p); err != nil {
			return err
		}
	}
	for _, table := range []string{"families", "folders", "events", "runs", "requests", "audit", "schedules"} {
		if err := w.exec(ctx, `DELETE FROM `+table+` WHERE project = ? AND thread = ?`, ref.Project, ref.Thread); err != nil {
			return err
		}
	}
	*f = family{state: thread.New(ref), erased: true}
	w.logHasErased = true
	return w.exec(ctx, `REPLACE INTO tombstones VALUES (?, ?)`, ref.Project, ref.Thread)
}

// drop removes a passage and its words. The index keeps no text, so it has to be
// told exactly what it was given.
func (f *family) drop(ctx context.Context, w *writer, p passage) error {
	if i := slices.IndexFunc(f.finished, func(other *passage) bool { return other.id == p.id }); i >= 0 {
		f.finished = slices.Delete(f.finished, i, i+1)
	} else if !p.growing {
		if err := w.exec(ctx, `INSERT INTO words (words, rowid, terms) VALUES ('delete', ?, ?)`, p.id, terms(p.ref.Project, p.text)); err != nil {
			return err
		}
	}
	return w.exec(ctx, `DELETE FROM passages WHERE id = ?`, p.id)
}

// scrubLog empties the write-ahead log, if it may have pages from before an
// erasure. If a long query is in the way, that is left to the next call.
func (w *writer) scrubLog(ctx context.Context) error {
	if !w.logHasErased {
		return nil
	}
	var pages, copied int
	_, err := w.lookUp(ctx, `PRAGMA wal_checkpoint(TRUNCATE)`, nil, &w.logHasErased, &pages, &copied)
	return err
}

// deleted returns the refusal for a family that was deleted, and otherwise nil.
func (r reader) deleted(ctx context.Context, ref contracts.Ref) error {
	return r.each(ctx, `SELECT 1 FROM tombstones WHERE project = ? AND thread = ?`, []any{ref.Project, ref.Thread}, func(*sql.Rows) (bool, error) {
		return false, (&thread.Family{Ref: ref, Deleted: true}).Absent()
	})
}
