package projection

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/ledger"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/thread"
)

// commit is a message of the events stream.
type commit struct {
	ref      contracts.Ref
	sequence uint64
	body     []byte
	stored   time.Time
}

// family is a journal, as far as it could be folded.
type family struct {
	state *thread.Family
	// broken says why the commits after that are passed over.
	broken string

	// The rest is what one batch has touched. Replies and runs are by child.
	// A family is cleared when it is deleted, and so erased, and after a redaction.
	cleared, erased bool
	events          []storedEvent
	replies         map[string]*passage
	runs            map[string]*run
	// draftless is set for a child that is known to have no draft among the rows.
	draftless map[string]bool
	// finished are the passages that have yet to be indexed.
	finished []*passage
}

// news is what a batch did to each family that it touched.
type news map[contracts.Ref]addition

type addition struct {
	events []storedEvent
	// erased is set if the events before these are no longer what they were.
	erased bool
}

// journals has the commits that the stream's order does not bring: see journal.Reader.
type journals interface {
	Commits(ctx context.Context, ref contracts.Ref, seq, revision uint64) iter.Seq2[journal.Stored, error]
	UpTo(ctx context.Context, ref contracts.Ref, seq uint64, next journal.Stored) iter.Seq2[journal.Stored, error]
}

// errUnread marks a failure to read such commits, after which the batch is folded again.
var errUnread = errors.New("a redacted thread could not be read")

// fold applies a batch in one transaction, which writes each family once.
func (s store) fold(ctx context.Context, log *slog.Logger, from journals, batch []commit) (added news, err error) {
	err = retry.Do(ctx, log, "fold commits", func() error {
		err := s.transact(ctx, func(ctx context.Context) (err error) {
			added, err = s.foldBatch(ctx, log, from, batch)
			return err
		})
		if err != nil && !errors.Is(err, errUnread) {
			return retry.Permanent(err)
		}
		return err
	})
	return added, err
}

func (s store) foldBatch(ctx context.Context, log *slog.Logger, from journals, batch []commit) (_ news, err error) {
	touched := map[contracts.Ref]*family{}
	for _, c := range batch {
		if touched[c.ref] == nil {
			if touched[c.ref], err = loadFamily(ctx, s.writer, c.ref); err != nil {
				return nil, err
			}
		}
		if err := touched[c.ref].fold(ctx, s.writer, log, from, c); err != nil {
			return nil, fmt.Errorf("thread %s: %w", c.ref, err)
		}
	}
	added := news{}
	var finished []*passage
	for ref, f := range touched {
		if err := f.save(ctx, s.writer); err != nil {
			return nil, err
		}
		added[ref], finished = addition{f.events, f.cleared}, append(finished, f.finished...)
	}
	if err := index(ctx, s.writer, finished); err != nil {
		return nil, err
	}
	return added, s.advance(ctx, batch[len(batch)-1])
}

func (f *family) fold(ctx context.Context, w *writer, log *slog.Logger, from journals, c commit) error {
	record, err := journal.Decode(c.body)
	switch next := (journal.Stored{Record: record, Revision: c.sequence}); {
	case err != nil:
		return f.apply(ctx, w, log, next, err)
	case record.Remains != nil:
		return f.inherit(ctx, w, next)
	case record.Buries():
		return f.erase(ctx, w, next)
	case record.Redacts():
		return f.refold(ctx, w, log, from, c.sequence)
	case f.state.Seq > 0 && record.Seq == uint64(len(record.Events)):
		return f.beginAnew(ctx, w, log, next)
	case f.broken == "" && !f.erased:
		for c, err := range from.UpTo(ctx, c.ref, f.state.Seq, next) {
			if err := f.apply(ctx, w, log, c, err); err != nil {
				return err
			}
		}
	}
	return nil
}

// apply takes the next commit, or the error that reading it gave.
func (f *family) apply(ctx context.Context, w *writer, log *slog.Logger, c journal.Stored, err error) error {
	switch {
	case errors.Is(err, journal.ErrNewerFormat):
		return err
	case err != nil && !errors.Is(err, journal.ErrBroken):
		return fmt.Errorf("%w: %w", errUnread, err)
	case f.broken != "", f.erased:
		return nil
	}
	before := f.state
	if err == nil {
		f.state, err = c.ApplyTo(before)
	}
	if err != nil {
		log.Error("a thread's row is no longer updated", "thread", before.Ref, "sequence", c.Revision, "error", err)
		f.state, f.broken = before, contracts.Abridge(err.Error(), contracts.MaxReason)
		return nil
	}
	return f.foldEvents(ctx, w, c.Revision, before, c.Change())
}

func (f *family) foldEvents(ctx context.Context, w *writer, sequence uint64, before *thread.Family, change thread.Change) error {
	events := change.Events
	for i, e := range events {
		if w.textless {
			break
		}
		id, err := f.saveEvent(ctx, w, e)
		if err != nil {
			return err
		}
		if err := f.foldText(ctx, w, id, e, events[i+1:]); err != nil {
			return err
		}
	}
	if err := f.foldRuns(ctx, w, before, change); err != nil {
		return err
	}
	if err := saveAudit(ctx, w, before.Ref.Project, sequence, ledger.Decisions(before, f.state, events)...); err != nil {
		return err
	}
	return f.saveSchedules(ctx, w, events)
}

func newFamily(ref contracts.Ref) *family {
	return &family{state: thread.New(ref), replies: map[string]*passage{}, runs: map[string]*run{}, draftless: map[string]bool{}}
}

func loadFamily(ctx context.Context, w *writer, ref contracts.Ref) (*family, error) {
	f := newFamily(ref)
	var state []byte
	found, err := w.lookUp(ctx, `SELECT broken, state FROM families WHERE project = ? AND thread = ?`, []any{ref.Project, ref.Thread}, &f.broken, &state)
	if !found {
		return f, err
	}
	return f, decodeBlob(state, f.state)
}

// view is the family as seen from one of its threads.
func (f *family) view(child string) (contracts.Thread, *contracts.Refusal) {
	if !f.state.Exists() {
		return contracts.Thread{}, thread.Missing(f.state.Ref)
	}
	view, no := f.state.ViewOf(child)
	if f.broken != "" {
		// Dispatch could commit no answer to these requests.
		view.Detail, view.Requests, view.Open = f.broken, []contracts.Request{}, 0
	}
	return view, no
}

func (f *family) save(ctx context.Context, w *writer) error {
	if f.erased {
		return nil
	}
	state, err := contracts.MessagePack.Marshal(f.state)
	if err != nil {
		return err
	}
	var summary []byte
	view, missing := f.view("")
	if missing == nil {
		if summary, err = contracts.MessagePack.Marshal(view.Summary); err != nil {
			return err
		}
	}
	ref := f.state.Ref
	if err := w.exec(ctx, `REPLACE INTO families VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)`,
		ref.Project, ref.Thread, view.Status, view.Agent, view.UpdatedAt.UnixNano(), f.broken, summary, state, f.state.Quarantines()); err != nil {
		return err
	}
	for _, reply := range f.replies {
		if err := reply.save(ctx, w); err != nil {
			return err
		}
	}
	for _, r := range f.runs {
		if err := r.save(ctx, w, ref); err != nil {
			return err
		}
	}
	if err := saveFolders(ctx, w, ref, view.Folders); err != nil {
		return err
	}
	return saveRequests(ctx, w, ref, view.Requests)
}

func saveRequests(ctx context.Context, w *writer, ref contracts.Ref, open []contracts.Request) error {
	if err := w.exec(ctx, `DELETE FROM requests WHERE project = ? AND thread = ?`, ref.Project, ref.Thread); err != nil {
		return err
	}
	for _, r := range open {
		request, err := contracts.MessagePack.Marshal(r)
		if err != nil {
			return err
		}
		// The requests of one commit share their time, and q10 comes after q9.
		number, _ := strconv.Atoi(strings.TrimLeftFunc(r.ID, unicode.IsLetter))
		if err := w.exec(ctx, `REPLACE INTO requests VALUES (?, ?, ?, ?, ?)`,
			ref.Project, ref.Thread, number, r.RaisedAt.UnixNano(), request); err != nil {
			return err
		}
	}
	return nil
}
