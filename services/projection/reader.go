package projection

import (
	"context"
	"database/sql"
	"sync"
	"sync/atomic"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/projection/internal/model"
)

// reader is the model.Reader. Copies share their source, and differ in the room for an answer.
type reader struct {
	*source
	room room
}

func newReader() reader {
	return reader{&source{changed: map[string]chan struct{}{}}, room{left: contracts.MaxPageBytes}}
}

// room is what an answer may still take.
type room struct {
	left int
	// size measures an item. Without it, an item counts as what it takes in the database.
	size func(any) int
}

func (r *room) take(item any, size int) (fits bool) {
	if r.size != nil {
		size = r.size(item)
	}
	r.left -= size + 1
	return r.left >= 0
}

// source is whichever database is in use.
type source struct {
	// replica is nil between two databases.
	replica atomic.Pointer[replica]
	// reading keeps a database from being deleted under a query, whose connection
	// would on closing remove the log of the next one.
	reading sync.RWMutex

	mu      sync.Mutex
	changed map[string]chan struct{}
}

func (s *source) attach(r *replica) {
	s.replica.Store(r)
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
	s.replica.Swap(nil).feeds.end()
}

func rebuilding() error {
	return contracts.Refuse(contracts.CodeBusy, "the lists are being opened or rebuilt: try again shortly")
}

// explain gives the database up if err shows it to be unusable.
func (r *replica) explain(err error) error {
	if !needsRebuild(err) {
		return err
	}
	r.discard(err)
	return contracts.Refuse(contracts.CodeBusy, "the lists are being rebuilt (%v): try again shortly", err)
}

// each passes a query's rows to scan, for as long as that wants more.
func (s *source) each(ctx context.Context, query string, args []any, scan func(*sql.Rows) (more bool, err error)) error {
	s.reading.RLock()
	defer s.reading.RUnlock()
	r := s.replica.Load()
	if r == nil {
		return rebuilding()
	}
	rows, err := r.store.db.QueryContext(ctx, query, args...)
	if err != nil {
		return r.explain(err)
	}
	defer rows.Close()
	for rows.Next() {
		if more, err := scan(rows); !more || err != nil {
			return r.explain(err)
		}
	}
	return r.explain(rows.Err())
}

func (s *source) CatchUp(ctx context.Context) error {
	r := s.replica.Load()
	if r == nil {
		return rebuilding()
	}
	return r.explain(r.catchUp(ctx))
}

func (s *source) Progress() model.Progress {
	r := s.replica.Load()
	if r == nil {
		return model.Progress{Lagging: true}
	}
	return r.backlog.progress(r.applied.Load().sequence, time.Now())
}

func (s *source) Changed(project string) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.changed[project] == nil {
		s.changed[project] = make(chan struct{})
	}
	return s.changed[project]
}

func (s *source) announce(added news) {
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
