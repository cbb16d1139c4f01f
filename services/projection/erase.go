package projection

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/ledger"
	"github.com/belay-run/belay/internal/thread"
)

// A passage has the id of one of its family's events.
const selectNextText = `
	SELECT p.id, e.seq, p.growing, p.text FROM events e CROSS JOIN passages p USING (id)
	WHERE e.project = ? AND e.thread = ? AND e.seq > ? ORDER BY e.seq LIMIT 1`

// erase removes a family's rows, but for its runs and its audit, which loses its texts. It
// needs nothing of the commits before the tombstone, which a replica may have seen all, some or none of.
func (f *family) erase(ctx context.Context, w *writer, tombstone journal.Stored) error {
	ref := f.state.Ref
	for _, r := range f.runs {
		if err := r.save(ctx, w, ref); err != nil {
			return err
		}
	}
	if err := saveAudit(ctx, w, ref.Project, tombstone.Revision, ledger.Decisions(f.state, f.state, tombstone.Events)...); err != nil {
		return err
	}
	if err := blankAudit(ctx, w, ref); err != nil {
		return err
	}
	if err := f.clear(ctx, w); err != nil {
		return err
	}
	f.erased = true
	return w.exec(ctx, `REPLACE INTO tombstones VALUES (?, ?)`, ref.Project, ref.Thread)
}

func blankAudit(ctx context.Context, w *writer, ref contracts.Ref) error {
	const selectNext = `SELECT sequence, entry FROM audit WHERE project = ? AND thread = ? AND seq > ? ORDER BY seq LIMIT 1`
	for seq := uint64(0); ; {
		var (
			sequence uint64
			blob     []byte
			entry    contracts.AuditEntry
		)
		if found, err := w.lookUp(ctx, selectNext, []any{ref.Project, ref.Thread, seq}, &sequence, &blob); !found {
			return err
		}
		if err := decodeBlob(blob, &entry); err != nil {
			return err
		}
		if err := saveAudit(ctx, w, ref.Project, sequence, ledger.WithoutText(entry)); err != nil {
			return err
		}
		seq = entry.Seq
	}
}

// inherit gives a deleted family's runs and audit to a replica that came too late for its commits.
func (f *family) inherit(ctx context.Context, w *writer, c journal.Stored) error {
	f.erased = true
	for _, d := range c.Remains.Decisions {
		// A restore numbers the commits anew, and no entry may lie ahead of the stream.
		if err := saveAudit(ctx, w, f.state.Ref.Project, min(d.Revision, c.Revision), d.AuditEntry); err != nil {
			return err
		}
	}
	for _, r := range c.Remains.Runs {
		if err := runOf(r).save(ctx, w, f.state.Ref); err != nil {
			return err
		}
	}
	return nil
}

// refold makes a family's rows again, from its journal as a redaction has left it, up to a revision.
func (f *family) refold(ctx context.Context, w *writer, log *slog.Logger, from journals, through uint64) error {
	if err := f.clear(ctx, w); err != nil {
		return err
	}
	ref := f.state.Ref
	if err := w.exec(ctx, `DELETE FROM runs WHERE project = ? AND thread = ?`, ref.Project, ref.Thread); err != nil {
		return err
	}
	for c, err := range from.Commits(ctx, ref, 0, 0) {
		if c.Revision > through && err == nil { // The family is being deleted.
			return nil
		}
		if err := f.apply(ctx, w, log, c, err); err != nil {
			return err
		}
		f.events = nil // Watchers are sent to the database.
		if f.broken != "" || c.Revision == through && !c.IsCopy() {
			return nil
		}
	}
	return fmt.Errorf("%w: the server that answered is behind", errUnread)
}

// beginAnew takes the first commit of a family whose earlier journal was purged. It leaves
// the rows that a rebuild would make.
func (f *family) beginAnew(ctx context.Context, w *writer, log *slog.Logger, first journal.Stored) error {
	if err := f.clear(ctx, w); err != nil {
		return err
	}
	for _, table := range []string{"runs", "audit"} {
		if err := w.exec(ctx, `DELETE FROM `+table+` WHERE project = ? AND thread = ?`, f.state.Ref.Project, f.state.Ref.Thread); err != nil {
			return err
		}
	}
	return f.apply(ctx, w, log, first, nil)
}

// clear removes the rows that have texts, but for the audit's, and forgets the state.
func (f *family) clear(ctx context.Context, w *writer) error {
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
	for _, table := range []string{"families", "folders", "events", "requests", "schedules"} {
		if err := w.exec(ctx, `DELETE FROM `+table+` WHERE project = ? AND thread = ?`, ref.Project, ref.Thread); err != nil {
			return err
		}
	}
	// A rebuild meets tombstones whose families it never had, and need not read every page for each.
	w.erased.inPages = w.erased.inPages || f.state.Seq > 0
	*f = *newFamily(ref)
	f.cleared = true
	return nil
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

// deleted returns the refusal for a family that was deleted, and otherwise nil.
func (r reader) deleted(ctx context.Context, ref contracts.Ref) error {
	return r.each(ctx, `SELECT 1 FROM tombstones WHERE project = ? AND thread = ?`, []any{ref.Project, ref.Thread}, func(*sql.Rows) (bool, error) {
		return false, (&thread.Family{Ref: ref, Deleted: true}).Absent()
	})
}
