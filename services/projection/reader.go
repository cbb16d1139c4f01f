package projection

import (
	"context"
	"database/sql"
	"sync"
	"sync/atomic"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/api"
	"github.com/belay-run/belay/internal/monitor"
	"github.com/belay-run/belay/services/projection/internal/model"
)

// reader is the model.Reader. Copies share their source, and differ in the budget of an answer.
type reader struct {
	*source
	budget budget
}

func newReader() reader {
	return reader{&source{changed: map[string]chan struct{}{}}, budget{left: contracts.MaxPageBytes}}
}

// budget is how many bytes an answer may still take.
type budget struct {
	left int
	// size measures an item. Without it, an item counts as what it takes in the database.
	size func(any) int
}

func (b *budget) take(item any, size int) (fits bool) {
	if b.size != nil {
		size = b.size(item)
	}
	b.left -= size + 1
	return b.left >= 0
}

// source is whichever database is in use.
type source struct {
	// follower is nil between two databases.
	follower atomic.Pointer[follower]
	// reading keeps a database from being deleted under a query, whose connection
	// would on closing remove the log of the next one.
	reading sync.RWMutex

	mu      sync.Mutex
	changed map[string]chan struct{}
}

func (s *source) attach(f *follower) {
	s.follower.Store(f)
	s.mu.Lock()
	defer s.mu.Unlock()
	for project := range s.changed {
		s.wake(project)
	}
}

// detach returns once no one reads the database.
func (s *source) detach() {
	s.reading.Lock()
	defer s.reading.Unlock()
	s.follower.Swap(nil).feeds.end()
}

func rebuilding() error {
	return contracts.Refuse(contracts.CodeBusy, "the lists are being opened or rebuilt: try again shortly")
}

// explain gives the database up if err shows it to be unusable.
func (f *follower) explain(err error) error {
	if !needsRebuild(err) {
		return err
	}
	f.discard(err)
	return contracts.Refuse(contracts.CodeBusy, "the lists are being rebuilt (%v): try again shortly", err)
}

// each passes a query's rows to scan, for as long as that returns true.
func (s *source) each(ctx context.Context, query string, args []any, scan func(*sql.Rows) (bool, error)) error {
	s.reading.RLock()
	defer s.reading.RUnlock()
	f := s.follower.Load()
	if f == nil {
		return rebuilding()
	}
	rows, err := f.db.pool.QueryContext(ctx, query, args...)
	if err != nil {
		return f.explain(err)
	}
	defer rows.Close()
	for rows.Next() {
		if more, err := scan(rows); !more || err != nil {
			return f.explain(err)
		}
	}
	return f.explain(rows.Err())
}

// one reads a query's first row. If there is none, it leaves the columns as they are.
func (s *source) one(ctx context.Context, query string, args []any, columns ...any) error {
	return s.each(ctx, query, args, func(rows *sql.Rows) (bool, error) { return false, rows.Scan(columns...) })
}

// hasTexts refuses what a database without them would answer wrongly.
func (s *source) hasTexts() error {
	if f := s.follower.Load(); f != nil && f.db.textless {
		return contracts.Refuse(contracts.CodeBusy, "the disk is nearly full, so conversations cannot be shown or "+
			"searched here: free some room, as `belay delete` does, or read one with `belay show`")
	}
	return nil
}

func (s *source) CatchUp(ctx context.Context) error {
	f := s.follower.Load()
	if f == nil {
		return rebuilding()
	}
	return f.explain(f.catchUp(ctx))
}

func (s *source) Progress() model.Progress {
	f := s.follower.Load()
	if f == nil {
		return model.Progress{Lagging: true}
	}
	return f.backlog.progress(f.applied.Load().sequence, time.Now())
}

func (s *source) Changed(project string) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.changed[project] == nil {
		s.changed[project] = make(chan struct{})
	}
	return s.changed[project]
}

func (s *source) announce(added updates) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wake("")
	for ref := range added {
		s.wake(ref.Project)
	}
}

func (s *source) wake(project string) {
	if changed := s.changed[project]; changed != nil {
		close(changed)
		delete(s.changed, project)
	}
}

// cursor is a row's place in its list. It comes from the journal alone, so it
// holds on every replica, and after the row has gone.
type cursor struct {
	// rank is a time, or a sequence in the stream or in a family.
	rank   int64
	thread string
	number int
}

const cursorFormat = "%d %s %d"

func (c *cursor) format(list contracts.Verb) string {
	return api.FormatCursor(list, cursorFormat, c.rank, c.thread, c.number)
}

// parse leaves c as it is if text is empty.
func (c *cursor) parse(list contracts.Verb, text string) error {
	return api.ParseCursor(list, text, cursorFormat, &c.rank, &c.thread, &c.number)
}

// pager takes as many items as the limit and the answer's budget allow, and gives
// a cursor if more follow.
type pager[T any] struct {
	budget
	list  contracts.Verb
	limit int
	items []T
	last  cursor
	next  string
}

func newPager[T any](r reader, list contracts.Verb, limit uint) *pager[T] {
	return &pager[T]{budget: r.budget, list: list, limit: contracts.PageSize(limit), items: []T{}}
}

// add reports whether the item fits. The first always does.
func (p *pager[T]) add(item T, stored int, at cursor) bool {
	if !p.take(item, stored) && len(p.items) > 0 || len(p.items) == p.limit {
		p.next = p.last.format(p.list)
		return false
	}
	p.items, p.last = append(p.items, item), at
	return true
}

// readPage reads a list whose rows have a cursor's three columns, and then the item.
func readPage[T any](
	ctx context.Context, r reader, list contracts.Verb, limit uint, query string, args ...any,
) (items []T, next string, err error) {
	page := newPager[T](r, list, limit)
	err = r.each(ctx, query, args, func(rows *sql.Rows) (bool, error) {
		var at cursor
		var item T
		column := packed(&item)
		err := rows.Scan(&at.rank, &at.thread, &at.number, column)
		return err == nil && page.add(item, column.size, at), err
	})
	return page.items, page.next, err
}

// lagGauge is about one replica. It is 0 if that catches up within a second.
var lagGauge = monitor.Gauge{Name: "belay_projection_lag_commits", Help: "How far this replica is behind the journals."}

// These are about the whole deployment, so take the max of the replicas. They are absent on one that lags.
var (
	threadsGauge     = monitor.Gauge{Name: "belay_threads", Help: "Root threads.", Label: "status"}
	quarantinesGauge = monitor.Gauge{Name: "belay_quarantines", Help: "Quarantined threads, children too."}
	requestsGauge    = monitor.Gauge{Name: "belay_open_requests", Help: "Requests that wait for an answer."}
	requestAgeGauge  = monitor.Gauge{
		Name: "belay_open_request_oldest_seconds", Help: "How long the oldest open request has waited.",
	}
)

func (s *source) readGauges(ctx context.Context, set monitor.Set) error {
	f := s.follower.Load()
	if f == nil || !f.bus.Conn.IsConnected() {
		return nil
	}
	head, err := f.head(ctx)
	if err != nil {
		return err
	}
	// Rows that are behind would show quarantines and requests that are long gone.
	brief, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if f.catchUp(brief) != nil || s.follower.Load() != f {
		set(lagGauge, float64(head.sequence-min(f.applied.Load().sequence, head.sequence)))
		return nil // The lag says it.
	}
	set(lagGauge, 0)

	const selectOpen = `
		SELECT (SELECT total(quarantines) FROM families WHERE quarantines > 0), count(*), min(raised_at) FROM requests`
	var quarantines, requests float64
	var raisedAt sql.NullInt64
	if err := s.one(ctx, selectOpen, nil, &quarantines, &requests, &raisedAt); err != nil {
		return err
	}
	var oldest time.Time
	if raisedAt.Valid {
		oldest = time.Unix(0, raisedAt.Int64)
	}
	set(quarantinesGauge, quarantines)
	set(requestsGauge, requests)
	set(requestAgeGauge, monitor.Age(oldest))

	// By project too, as that is the order of the index.
	const countThreads = `SELECT status, count(*) FROM families GROUP BY project, status`
	threads := map[string]float64{}
	err = s.each(ctx, countThreads, nil, func(rows *sql.Rows) (bool, error) {
		var status string
		var n float64
		err := rows.Scan(&status, &n)
		threads[status] += n
		return true, err
	})
	if err != nil {
		return err
	}
	for _, status := range statuses {
		set(threadsGauge, threads[status], status)
	}
	return nil
}
