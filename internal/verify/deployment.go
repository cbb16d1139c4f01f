// Package verify checks Belay's six guarantees against what is stored.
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
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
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
	a := &audit{store: store{bus.Over(js)}, opts: opts.withDefaults()}
	a.report.Violations, a.report.Overdue = []Violation{}, []Violation{}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(familiesAtOnce + 1)
	group.Go(func() error {
		return a.store.families(ctx, filter, func(ref contracts.Ref) {
			group.Go(func() error {
				if err := a.family(ctx, ref); err != nil {
					return fmt.Errorf("verify %s: %w", ref, err)
				}
				return nil
			})
		})
	})
	err = group.Wait()
	a.report.sort()
	return a.report, err
}

type audit struct {
	store store
	opts  Options

	mu     sync.Mutex
	report Report
}

func (a *audit) family(ctx context.Context, ref contracts.Ref) error {
	f := &family{Journal: NewJournal(ref), store: a.store, committed: map[string]uint64{}}
	if err := f.catchUp(ctx); err != nil {
		return err
	}
	if err := f.compare(ctx, a.opts.Grace); err != nil {
		return err
	}
	if err := f.readBack(ctx); err != nil {
		return err
	}
	f.summarize(a.opts.Overdue)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.report.add(f.report)
	return nil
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

func (o Options) withDefaults() Options {
	o.Grace, o.Overdue = cmp.Or(o.Grace, DefaultGrace), cmp.Or(o.Overdue, DefaultOverdue)
	return o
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
