// Package queue gives each family a queue of its own. A family's jobs run one at a time,
// in the order of their arrival, and never wait for those of another.
package queue

import (
	"sync"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/api"
	"github.com/belay-run/belay/internal/bus"
)

// jobBytes is what a job takes besides its body. It is reckoned so that api.VerbBytes
// holds as many of the smallest jobs as the inbox would, and no more.
const jobBytes = api.VerbBytes / bus.Backlog

// Job is one thing to do for a family.
type Job struct {
	Run func()
	// Added, unless it is nil, is called before Run if the job gets a place of its own. It must not wait.
	Added func()
	// Key, unless it is empty, marks a job as the repeat of a waiting one with the same.
	// The repeat is dropped, or if Replaces is set, it takes that one's place.
	Key      string
	Replaces bool
	// Kind names a share of the memory, so that a flood of sends leaves room for a Stop.
	// A job without one is never refused: its Key must bound the number of its like.
	Kind string
	// Bytes is the size of its body.
	Bytes int
}

// Set is the queues of all families. Its zero value is ready for use.
type Set struct {
	mu     sync.Mutex
	queues map[contracts.Ref]*queue
	// firstBytes is taken by the jobs that found none of their kind in their queue, and
	// backlogBytes by the others. So no number of backlogs keeps another family's job out.
	firstBytes, backlogBytes int
	closed                   bool
	running                  sync.WaitGroup
}

type queue struct {
	waiting []*entry
	byKey   map[string]*entry
	// bytes has the share of each kind, the running job's included.
	bytes map[string]int
	// since is when the running job began.
	since time.Time
}

type entry struct {
	Job
	size int
	// pool is the count of the Set that has its size.
	pool *int
}

// Add never blocks. It returns false if there is no room for the job, or the set is closed.
func (s *Set) Add(ref contracts.Ref, job Job) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return false
	}
	q, running := s.queues[ref]
	if !running {
		q = &queue{byKey: map[string]*entry{}, bytes: map[string]int{}}
	}
	if same := q.byKey[job.Key]; same != nil {
		if job.Replaces {
			same.Run = job.Run
		}
		return true
	}
	e := &entry{Job: job, pool: &s.firstBytes}
	if job.Kind != "" {
		e.size = min(jobBytes+job.Bytes, api.VerbBytes)
	}
	if q.bytes[job.Kind] > 0 {
		e.pool = &s.backlogBytes
	}
	if q.bytes[job.Kind]+e.size > api.VerbBytes || *e.pool+e.size > api.WaitingBytes {
		return false
	}
	if job.Added != nil {
		job.Added()
	}
	q.bytes[job.Kind] += e.size
	*e.pool += e.size
	q.waiting = append(q.waiting, e)
	if job.Key != "" {
		q.byKey[job.Key] = e
	}
	if !running {
		s.start(ref, q)
	}
	return true
}

// start needs s.mu.
func (s *Set) start(ref contracts.Ref, q *queue) {
	if s.queues == nil {
		s.queues = map[contracts.Ref]*queue{}
	}
	s.queues[ref] = q
	s.running.Go(func() {
		for e := s.next(ref, nil); e != nil; e = s.next(ref, e) {
			e.Run()
		}
	})
}

// next frees the room of the job that is done. It removes a queue that is empty, and then returns nil.
func (s *Set) next(ref contracts.Ref, done *entry) *entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.queues[ref]
	if done != nil {
		q.bytes[done.Kind] -= done.size
		*done.pool -= done.size
	}
	if len(q.waiting) == 0 {
		delete(s.queues, ref)
		return nil
	}
	e := q.waiting[0]
	q.waiting[0] = nil
	q.waiting = q.waiting[1:]
	delete(q.byKey, e.Key)
	q.since = time.Now()
	return e
}

// Oldest returns when the job that has run the longest began, or the zero time if none runs.
func (s *Set) Oldest() (oldest time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range s.queues {
		if !q.since.IsZero() && (oldest.IsZero() || q.since.Before(oldest)) {
			oldest = q.since
		}
	}
	return oldest
}

// Close refuses further jobs, and returns when all the others have run.
func (s *Set) Close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.running.Wait()
}
