package projection

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/ledger"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/services/projection/internal/model"
)

// updates are what a batch did to each family that it touched.
type updates map[contracts.Ref]update

type update struct {
	events []sizedEvent
	// cleared is set if the events before these are no longer what they were, as after a delete or a redaction.
	cleared bool
}

// sizedEvent is an event, with its size in the database.
type sizedEvent struct {
	contracts.Event
	size int
}

// journals has the commits that the stream's order does not bring: see journal.Reader.
type journals interface {
	Commits(ctx context.Context, ref contracts.Ref, seq, revision uint64) iter.Seq2[journal.Stored, error]
	UpTo(ctx context.Context, ref contracts.Ref, seq uint64, next journal.Stored) iter.Seq2[journal.Stored, error]
}

// errUnread marks a failure to read such commits, after which the batch is folded again.
var errUnread = errors.New("a redacted thread could not be read")

// fold applies a batch in one transaction, which writes each family once.
func (db *database) fold(ctx context.Context, log *slog.Logger, from journals, batch []commit) (updates, error) {
	var added updates
	err := retry.Do(ctx, log, "fold commits", func() error {
		err := db.transact(ctx, func(tx *tx) { added = foldBatch(tx, log, from, batch) })
		if err != nil && !errors.Is(err, errUnread) {
			return retry.Permanent(err)
		}
		return err
	})
	return added, err
}

func foldBatch(tx *tx, log *slog.Logger, from journals, batch []commit) updates {
	touched := map[contracts.Ref]*family{}
	for _, c := range batch {
		f := touched[c.ref]
		if f == nil {
			f = &family{ref: c.ref, tx: tx, log: log, journals: from}
			f.reset()
			tx.lookUp(selectFamily, []any{c.ref.Project, c.ref.Thread}, &f.broken, packed(f.state))
			touched[c.ref] = f
		}
		if tx.err == nil {
			f.fold(c)
		}
		if tx.err != nil {
			tx.err = fmt.Errorf("thread %s: %w", c.ref, tx.err)
			return nil
		}
	}
	added := updates{}
	var finished []*passage
	for ref, f := range touched {
		f.save()
		added[ref], finished = f.update, append(finished, f.passages.finished...)
	}
	index(tx, finished)
	last := batch[len(batch)-1]
	tx.exec(`UPDATE progress SET sequence = ?, landmark = ?`, last.sequence, packed(last.stamp()))
	return added
}

const selectFamily = `SELECT broken, state FROM families WHERE project = ? AND thread = ?`

// familyRow is a journal, as far as it could be folded.
type familyRow struct {
	state *thread.Family
	// broken says why the commits after that are passed over.
	broken string
}

// view is the family as seen from one of its threads.
func (f familyRow) view(child string) (contracts.Thread, *contracts.Refusal) {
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

// family writes what one batch does to the rows of one family.
type family struct {
	ref      contracts.Ref
	tx       *tx
	log      *slog.Logger
	journals journals

	familyRow
	update
	// deleted is set from its tombstone on.
	deleted  bool
	passages *passages
	runs     *runs
}

// reset forgets the state, and all that the batch has yet to write.
func (f *family) reset() {
	f.familyRow, f.update, f.deleted = familyRow{state: thread.New(f.ref)}, update{}, false
	f.passages, f.runs = newPassages(f.tx, f.ref), &runs{tx: f.tx, ref: f.ref, latest: map[string]*run{}}
}

func (f *family) fold(c commit) {
	record, err := journal.Decode(c.body)
	switch next := (journal.Stored{Record: record, Revision: c.sequence}); {
	case err != nil:
		f.apply(next, err)
	case record.Remains != nil:
		f.inherit(next)
	case record.IsTombstone():
		f.erase(next)
	case record.Redacts():
		f.refold(c.sequence)
	case f.state.Seq > 0 && record.Seq == uint64(len(record.Events)):
		// The journal was purged, and has begun anew. Leave the rows that a rebuild would make.
		f.clear("runs", "audit")
		f.apply(next, nil)
	case f.broken == "" && !f.deleted:
		for c, err := range f.journals.UpTo(f.tx.ctx, f.ref, f.state.Seq, next) {
			f.apply(c, err)
			if f.tx.err != nil {
				return
			}
		}
	}
}

// apply takes the next commit, or the error that reading it gave.
func (f *family) apply(c journal.Stored, err error) {
	switch {
	case errors.Is(err, journal.ErrNewerFormat):
		f.tx.ok(err)
	case err != nil && !errors.Is(err, journal.ErrBroken):
		f.tx.ok(fmt.Errorf("%w: %w", errUnread, err))
	}
	if f.tx.err != nil || f.broken != "" || f.deleted {
		return
	}
	before := f.state
	if err == nil {
		f.state, err = c.ApplyTo(before)
	}
	if err != nil {
		f.log.Error("a thread's row is no longer updated", "thread", f.ref, "sequence", c.Revision, "error", err)
		f.state, f.broken = before, contracts.Abridge(err.Error(), contracts.MaxReason)
		return
	}
	change := c.Change()
	for i, e := range change.Events {
		f.saveEvent(e, change.Events[i+1:])
		f.saveSchedule(e)
	}
	f.runs.add(before, f.state, change)
	f.saveAudit(c.Revision, ledger.Decisions(before, f.state, change.Events)...)
}

// saveEvent stores an event and its text. Rest is what follows it in its commit.
func (f *family) saveEvent(e contracts.Event, rest []contracts.Event) {
	if f.tx.db.textless {
		return
	}
	event := packed(e)
	id := f.exec(`INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)`, e.Seq, e.Child, e.Type, event)
	f.events = append(f.events, sizedEvent{e, event.size})
	f.passages.add(id, e, rest)
}

// saveSchedule rewrites the row of the schedule that an event is about, if it is about one.
func (f *family) saveSchedule(e contracts.Event) {
	var id string
	switch d := e.Data.(type) {
	case *contracts.ScheduleAdded:
		id = d.ID
	case *contracts.ScheduleFired:
		id = d.Schedule
	case *contracts.ScheduleRemoved:
		id = d.Schedule
	default:
		return
	}
	for _, s := range f.state.ScheduleList().Schedules {
		if s.ID == id {
			f.exec(`INSERT INTO schedules VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET schedule = excluded.schedule`,
				id, e.Seq, packed(contracts.ThreadSchedule{Thread: f.ref.Thread, Scheduled: s}))
			return
		}
	}
	f.exec(`DELETE FROM schedules WHERE project = ? AND thread = ? AND id = ?`, id)
}

func (f *family) saveAudit(sequence uint64, entries ...contracts.AuditEntry) {
	for _, e := range entries {
		f.tx.exec(`REPLACE INTO audit VALUES (?, ?, ?, ?, ?, ?)`,
			f.ref.Project, sequence, e.Seq, e.Thread, e.Time.UnixNano(), packed(e))
	}
}

// save writes what follows from the state, once at the end of a batch.
func (f *family) save() {
	if f.deleted {
		return
	}
	var summary any
	view, missing := f.view("")
	if missing == nil {
		summary = packed(view.Summary)
	}
	f.exec(`REPLACE INTO families VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)`,
		view.Status, view.Agent, view.UpdatedAt.UnixNano(), f.broken, summary, packed(f.state), f.state.Quarantines())
	f.passages.save()
	f.runs.save()
	f.deleteFrom("folders", "requests")
	for _, folder := range view.Folders {
		f.exec(`REPLACE INTO folders VALUES (?, ?, ?)`, folder.Node)
	}
	for _, r := range view.Requests {
		// The requests of one commit share their time, and q10 comes after q9.
		number, _ := strconv.Atoi(strings.TrimLeftFunc(r.ID, unicode.IsLetter))
		f.exec(`REPLACE INTO requests VALUES (?, ?, ?, ?, ?)`, number, r.RaisedAt.UnixNano(), packed(r))
	}
}

// erase removes a family's rows, but for its runs and its audit, which loses its texts. It
// needs nothing of the commits before the tombstone, which a replica may have seen all, some or none of.
func (f *family) erase(tombstone journal.Stored) {
	f.runs.save()
	f.saveAudit(tombstone.Revision, ledger.Decisions(f.state, f.state, tombstone.Events)...)
	const selectNext = `
		SELECT sequence, entry FROM audit
		WHERE project = ? AND thread = ? AND seq > ? ORDER BY seq LIMIT 1`
	for seq := uint64(0); ; {
		var sequence uint64
		var entry contracts.AuditEntry
		if !f.tx.lookUp(selectNext, []any{f.ref.Project, f.ref.Thread, seq}, &sequence, packed(&entry)) {
			break
		}
		f.saveAudit(sequence, ledger.WithoutText(entry))
		seq = entry.Seq
	}
	f.clear()
	f.deleted = true
	f.exec(`REPLACE INTO tombstones VALUES (?, ?)`)
}

// inherit gives a deleted family's runs and audit to a replica that came too late for its commits.
func (f *family) inherit(c journal.Stored) {
	f.deleted = true
	for _, d := range c.Remains.Decisions {
		// A restore numbers the commits anew, and no entry may lie ahead of the stream.
		f.saveAudit(min(d.Revision, c.Revision), d.AuditEntry)
	}
	for _, r := range c.Remains.Runs {
		f.runs.write(runOf(r))
	}
}

// refold makes a family's rows again, from its journal as a redaction has left it, up to a revision.
func (f *family) refold(through uint64) {
	f.clear("runs")
	for c, err := range f.journals.Commits(f.tx.ctx, f.ref, 0, 0) {
		if c.Revision > through && err == nil { // The family is being deleted.
			return
		}
		f.apply(c, err)
		f.events = nil // Watchers are sent to the database.
		if f.tx.err != nil || f.broken != "" || c.Revision == through && !c.IsCopy() {
			return
		}
	}
	f.tx.ok(fmt.Errorf("%w: the server that answered is behind", errUnread))
}

// clear forgets the state, and removes the rows that have texts, but for the audit's, and those of more tables.
func (f *family) clear(more ...string) {
	f.passages.dropAll()
	f.deleteFrom("families", "folders", "events", "requests", "schedules")
	f.deleteFrom(more...)
	// A rebuild meets tombstones whose families it never had, and need not read every page for each.
	if f.state.Seq > 0 {
		f.tx.db.scrubber.inPages = true
	}
	f.reset()
	f.cleared = true
}

func (f *family) deleteFrom(tables ...string) {
	for _, table := range tables {
		f.exec(`DELETE FROM ` + table + ` WHERE project = ? AND thread = ?`)
	}
}

// exec runs a statement whose first two arguments are the family's project and thread.
func (f *family) exec(query string, args ...any) (id int64) {
	return f.tx.exec(query, append([]any{f.ref.Project, f.ref.Thread}, args...)...)
}

// run is a row of runs. Its fields are exported to be stored.
type run struct {
	model.Run
	Child, Agent string
	Seq          uint64
	// Until is the time up to which the parts are counted.
	Until time.Time
	// Usage includes what came between this run and the next, and leaves out the count of runs.
	Usage contracts.Usage
}

func runOf(r ledger.Run) *run {
	return &run{Run: model.Run{Since: r.Since}, Child: r.Child, Agent: r.Agent, Seq: r.Seq, Until: r.Since, Usage: r.Usage}
}

// part returns where the time goes while the run's thread is as given.
func (r *run) part(f *thread.Family, t *thread.Thread) *time.Duration {
	switch {
	case t.Run.Phase != thread.Dispatched && t.Env != nil && t.Env.Closing != "":
		return &r.Closing
	case t.Run.Phase != thread.Prompted:
		return &r.Starting
	case slices.ContainsFunc(f.Requests, func(q thread.Request) bool { return q.Child == t.Child }):
		return &r.Waiting
	case len(t.Run.Calls) > 0:
		return &r.Tools
	}
	return &r.Thinking
}

const selectRuns = `SELECT run FROM runs WHERE project = ? AND thread = ? AND child = ? ORDER BY seq DESC`

// runs writes what one batch does to the runs of one family.
type runs struct {
	tx  *tx
	ref contracts.Ref
	// latest has the last run of each child that the batch has touched, or nil if that has had none.
	latest map[string]*run
}

// add notes a commit's events in the runs that they belong to.
func (rs *runs) add(before, after *thread.Family, change thread.Change) {
	postings := ledger.Postings(before, after, change)
	for _, e := range change.Events {
		r, was := rs.last(e.Child), ledger.Member(before, e.Child)
		if r != nil && r.Outcome == "" && was.Run != nil && e.Time.After(r.Until) {
			*r.part(before, was) += e.Time.Sub(r.Until)
			r.Until = e.Time
		}
		if ended, ok := e.Data.(*contracts.RunEnded); ok && r != nil {
			r.Outcome = ended.Outcome
		}
		switch posting := postings[e.Seq]; {
		case posting.Opens != nil:
			rs.write(r)
			rs.latest[e.Child] = runOf(*posting.Opens)
			rs.latest[e.Child].ID = e.Run
		case posting.Bill != nil:
			if payer := rs.last(posting.Payer); payer != nil {
				payer.Usage = payer.Usage.Plus(*posting.Bill)
			}
		}
	}
}

func (rs *runs) last(child string) *run {
	r, known := rs.latest[child]
	if !known {
		r = new(run)
		if !rs.tx.lookUp(selectRuns, []any{rs.ref.Project, rs.ref.Thread, child}, packed(r)) {
			r = nil
		}
		rs.latest[child] = r
	}
	return r
}

func (rs *runs) save() {
	for _, r := range rs.latest {
		rs.write(r)
	}
}

func (rs *runs) write(r *run) {
	if r == nil {
		return
	}
	u := r.Usage
	costs, err := json.Marshal(u.Cost)
	rs.tx.ok(err)
	rs.tx.exec(`REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, nullif(?, 'null'), ?)`,
		rs.ref.Project, rs.ref.Thread, r.Child, r.Seq, r.Since.UnixNano(), r.Agent, u.InputTokens, u.OutputTokens,
		u.CacheReadTokens, u.CacheWriteTokens, u.ThoughtTokens, u.Partial, string(costs), packed(r))
}
