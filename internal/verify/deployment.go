// Package verify checks Belay's guarantees 1 to 6 against what is stored.
//
// A [Journal] judges one family's commits, in order. [Deployment] does that for
// every family of a live deployment, and compares each with the leases, Stop
// markers, work items, screenings and indexed receipts. It also checks what the
// guarantees need of workspaces, and of archived and deleted families, and reads each
// workspace's latest checkpoint back from the store.
//
// The rules are written from docs/concepts.md and share no code with the state
// machine, so that the two cannot err alike. They can only judge what was
// recorded: whether a process is really dead is the node's word.
package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/times"
)

// familiesAtOnce bounds the memory, and the load on the server.
const familiesAtOnce = 16

// Deployment audits what a deployment has stored. It only reads, and the services
// may be at work, failing over or down. With an error, the report has what was
// found until then.
func Deployment(ctx context.Context, conn *nats.Conn, opts Options) (Report, error) {
	filter, err := opts.filter()
	if err != nil {
		return Report{}, err
	}
	js, err := jetstream.New(conn)
	if err != nil {
		return Report{}, err
	}
	opts.Grace, opts.Overdue = cmp.Or(opts.Grace, DefaultGrace), cmp.Or(opts.Overdue, DefaultOverdue)
	from, report := store{bus.Over(js)}, Report{Violations: []Violation{}, Overdue: []Violation{}}
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(familiesAtOnce + 1)
	audit := func(ref contracts.Ref) error {
		f := &family{Journal: NewJournal(ref), store: from, committed: map[string]uint64{}}
		if err := f.audit(ctx, opts); err != nil {
			return fmt.Errorf("verify %s: %w", ref, err)
		}
		mu.Lock()
		defer mu.Unlock()
		report.add(f.report)
		return nil
	}
	group.Go(func() error {
		return from.families(ctx, filter, func(ref contracts.Ref) {
			group.Go(func() error { return audit(ref) })
		})
	})
	err = group.Wait()
	report.sort()
	return report, err
}

// The defaults of [Options].
const (
	DefaultGrace   = times.VerifyGrace
	DefaultOverdue = times.VerifyOverdue
)

// A damaged journal can break a rule with every event, so a report lists only so
// many findings of each kind, and of those only the first of one family.
const (
	listed          = 1000
	listedPerFamily = 20
)

// Options choose what [Deployment] audits. The zero value is everything.
type Options struct {
	// Project narrows it to one project, and Thread further to one family.
	Project, Thread string
	// Grace is how long a bucket or a stream may disagree with a journal.
	// Effects follow their commit, and a failover delays them.
	Grace time.Duration
	// Overdue is how long a Stop, a teardown or a screening may take. A
	// teardown has its node's stop_timeout on top of that.
	Overdue time.Duration
}

// filter returns the "project.thread" part of the subjects to audit.
func (o Options) filter() (string, error) {
	if o.Project == "" && o.Thread != "" {
		return "", errors.New("a thread was named without its project")
	}
	for _, part := range [][2]string{{"project", o.Project}, {"thread", o.Thread}} {
		if no := contracts.CheckName(part[0], part[1]); no != nil && part[1] != "" {
			return "", no
		}
	}
	return cmp.Or(o.Project, "*") + "." + cmp.Or(o.Thread, "*"), nil
}

// Report is the result of an audit.
type Report struct {
	// Threads counts root threads. Commits and Events include their children's.
	Threads int `json:"threads"`
	Commits int `json:"commits"`
	Events  int `json:"events"`
	// Running counts the claimed runs and the subagents that have not ended, and
	// Stopping the Stops that have not settled.
	Running  int `json:"running"`
	Stopping int `json:"stopping"`

	Violations []Violation `json:"violations"`
	// Overdue is what breaks no guarantee yet, but should have happened by now.
	Overdue []Violation `json:"overdue"`
	// Omitted counts the findings that the two lists had no room for.
	Omitted int `json:"omitted,omitempty"`
}

func (r *Report) add(other Report) {
	r.Threads += other.Threads
	r.Commits += other.Commits
	r.Events += other.Events
	r.Running += other.Running
	r.Stopping += other.Stopping
	r.Omitted += other.Omitted
	r.list(&r.Violations, listed, other.Violations...)
	r.list(&r.Overdue, listed, other.Overdue...)
}

func (r *Report) list(in *[]Violation, limit int, found ...Violation) {
	room := min(len(found), limit-len(*in))
	*in = append(*in, found[:room]...)
	r.Omitted += len(found) - room
}

func (r *Report) sort() {
	for _, list := range [][]Violation{r.Violations, r.Overdue} {
		slices.SortStableFunc(list, func(a, b Violation) int {
			return cmp.Or(cmp.Compare(a.Ref.String(), b.Ref.String()), cmp.Compare(a.Seq, b.Seq))
		})
	}
}

// ErrNoDeployment means that the server lacks one of Belay's streams.
var ErrNoDeployment = errors.New("this NATS server does not hold a Belay deployment")

// A read is tried again for long enough to outlast the election of a leader.
const (
	readPatience = 30 * time.Second
	readPause    = 250 * time.Millisecond
)

// store reads from the streams' leaders, as a replica may be far behind.
type store struct{ bus *bus.Bus }

func (s store) last(ctx context.Context, stream, subject string) (*bus.Stored, error) {
	return patiently(ctx, func() (*bus.Stored, error) { return s.bus.Last(ctx, stream, subject) })
}

// has reports whether a stream holds a message that matches filter.
func (s store) has(ctx context.Context, stream, filter string) (bool, error) {
	first, err := s.next(ctx, stream, filter, 0)
	return first != nil, err
}

func (s store) next(ctx context.Context, stream, filter string, after uint64) (*bus.Stored, error) {
	return patiently(ctx, func() (*bus.Stored, error) { return s.bus.Next(ctx, stream, filter, after) })
}

// walk visits the messages that match filter, after a stream sequence.
func (s store) walk(ctx context.Context, stream, filter string, after uint64, visit func(*bus.Stored) error) error {
	for {
		stored, err := s.next(ctx, stream, filter, after)
		if stored == nil || err != nil {
			return err
		}
		if err := visit(stored); err != nil {
			return err
		}
		after = stored.Sequence
	}
}

// entries visits the keys of a bucket that match filter and have a value.
func (s store) entries(ctx context.Context, bucket, filter string, visit func(key string, value []byte)) error {
	prefix := "$KV." + bucket + "."
	return s.walk(ctx, "KV_"+bucket, prefix+filter, 0, func(stored *bus.Stored) error {
		if len(stored.Data) > 0 {
			visit(strings.TrimPrefix(stored.Subject, prefix), stored.Data)
		}
		return nil
	})
}

// families visits each family that has a journal, and then those that have only
// a lease or a marker.
func (s store) families(ctx context.Context, filter string, visit func(contracts.Ref)) error {
	const prefix = "belay.events."
	err := s.subjects(ctx, contracts.StreamEvents, prefix+filter, func(subject string) {
		visit(refOf(strings.TrimPrefix(subject, prefix)))
	})
	if err != nil {
		return err
	}
	// These buckets are as large as the work in progress, not as the history.
	keyed := map[contracts.Ref]bool{}
	for _, bucket := range []string{contracts.BucketLeases, contracts.BucketStops} {
		for _, keys := range []string{filter, filter + ".>"} {
			if err := s.entries(ctx, bucket, keys, func(key string, _ []byte) { keyed[refOf(key)] = true }); err != nil {
				return err
			}
		}
	}
	for ref := range keyed {
		switch known, err := s.has(ctx, contracts.StreamEvents, contracts.EventsSubject(ref)); {
		case err != nil:
			return err
		case !known:
			visit(ref)
		}
	}
	return nil
}

func refOf(key string) contracts.Ref {
	project, rest, _ := strings.Cut(key, ".")
	thread, _, _ := strings.Cut(rest, ".")
	return contracts.Ref{Project: project, Thread: thread}
}

// subjects holds one page at a time, where the client library would gather all.
func (s store) subjects(ctx context.Context, stream, filter string, visit func(string)) error {
	var latest string
	for offset, total := 0, 1; offset < total; {
		page, err := patiently(ctx, func() (page []string, err error) {
			page, total, err = s.bus.SubjectsFrom(ctx, stream, filter, offset)
			return page, err
		})
		if err != nil {
			return fmt.Errorf("list %s: %w", stream, err)
		}
		if len(page) == 0 {
			break
		}
		for _, subject := range page {
			// A new subject pushes one that was seen onto the next page.
			if subject > latest {
				latest = subject
				visit(subject)
			}
		}
		offset += len(page)
	}
	return nil
}

func patiently[T any](ctx context.Context, read func() (T, error)) (T, error) {
	for deadline := time.Now().Add(readPatience); ; {
		value, err := read()
		switch {
		case errors.Is(err, jetstream.ErrStreamNotFound):
			return value, fmt.Errorf("%w: %w", ErrNoDeployment, err)
		case err == nil, errors.Is(err, nats.ErrConnectionClosed), time.Now().After(deadline):
			return value, err
		}
		if err := retry.Pause(ctx, readPause); err != nil {
			return value, err
		}
	}
}
