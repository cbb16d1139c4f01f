package projection

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"unicode"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/journal"
	"github.com/belay-run/belay/pkg/thread"
)

// commit is a message of the events stream.
type commit struct {
	ref      contracts.Ref
	sequence uint64
	body     []byte
}

// family is a journal, as far as it could be folded.
type family struct {
	state *thread.Family
	// broken says why the commits after that are passed over.
	broken string
}

// fold applies a batch in one transaction, which writes each family once.
func (s store) fold(ctx context.Context, log *slog.Logger, batch []commit) error {
	return s.transact(ctx, func(tx *sql.Tx) (err error) {
		touched := map[contracts.Ref]*family{}
		for _, c := range batch {
			if touched[c.ref] == nil {
				if touched[c.ref], err = loadFamily(ctx, tx, c.ref); err != nil {
					return err
				}
			}
			f := touched[c.ref]
			before := f.state
			events, err := f.apply(log, c)
			if err != nil {
				return fmt.Errorf("thread %s: %w", c.ref, err)
			}
			if err := saveAudit(ctx, tx, c, settlements(before, f.state, events)); err != nil {
				return err
			}
			if err := f.saveSchedules(ctx, tx, events); err != nil {
				return err
			}
		}
		for _, f := range touched {
			if err := f.save(ctx, tx); err != nil {
				return err
			}
		}
		_, err = tx.ExecContext(ctx, `UPDATE progress SET sequence = ?`, batch[len(batch)-1].sequence)
		return err
	})
}

// apply returns the commit's events, unless it is passed over.
func (f *family) apply(log *slog.Logger, c commit) ([]contracts.Event, error) {
	record, err := journal.Decode(c.body)
	switch {
	case errors.Is(err, journal.ErrNewerFormat):
		return nil, err
	case f.broken != "":
		return nil, nil
	}
	var next *thread.Family
	if err == nil {
		next, err = record.ApplyTo(f.state)
	}
	if err != nil {
		log.Error("a thread's row is no longer updated", "thread", c.ref, "sequence", c.sequence, "error", err)
		f.broken = contracts.Abridge(err.Error(), contracts.MaxReason)
		return nil, nil
	}
	f.state = next
	return record.Events, nil
}

func loadFamily(ctx context.Context, tx *sql.Tx, ref contracts.Ref) (*family, error) {
	f := &family{state: thread.New(ref)}
	var state []byte
	row := tx.QueryRowContext(ctx, `SELECT broken, state FROM families WHERE project = ? AND thread = ?`, ref.Project, ref.Thread)
	switch err := row.Scan(&f.broken, &state); {
	case errors.Is(err, sql.ErrNoRows):
		return f, nil
	case err != nil:
		return nil, err
	}
	return f, decodeBlob(state, f.state)
}

func (f *family) save(ctx context.Context, tx *sql.Tx) error {
	state, err := contracts.MessagePack.Marshal(f.state)
	if err != nil {
		return err
	}
	var view contracts.Thread
	var summary []byte
	if f.state.Exists() {
		if view = f.state.View(); f.broken != "" {
			// Dispatch could commit no answer to these requests.
			view.Detail, view.Requests, view.Open = f.broken, nil, 0
		}
		if summary, err = contracts.MessagePack.Marshal(view.Summary); err != nil {
			return err
		}
	}
	ref := f.state.Ref
	if _, err := tx.ExecContext(ctx, `REPLACE INTO families VALUES (?, ?, ?, ?, ?, ?, ?)`,
		ref.Project, ref.Thread, view.Status, view.UpdatedAt.UnixNano(), f.broken, summary, state); err != nil {
		return err
	}
	return saveRequests(ctx, tx, ref, view.Requests)
}

func saveRequests(ctx context.Context, tx *sql.Tx, ref contracts.Ref, open []contracts.Request) error {
	if _, err := tx.ExecContext(ctx, `DELETE FROM requests WHERE project = ? AND thread = ?`, ref.Project, ref.Thread); err != nil {
		return err
	}
	for _, r := range open {
		request, err := contracts.MessagePack.Marshal(r)
		if err != nil {
			return err
		}
		// The requests of one commit share their time, and q10 comes after q9.
		number, _ := strconv.Atoi(strings.TrimLeftFunc(r.ID, unicode.IsLetter))
		if _, err := tx.ExecContext(ctx, `REPLACE INTO requests VALUES (?, ?, ?, ?, ?)`,
			ref.Project, ref.Thread, number, r.RaisedAt.UnixNano(), request); err != nil {
			return err
		}
	}
	return nil
}
