package verify

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
)

// The defaults of [Options].
const (
	DefaultGrace   = 15 * time.Second
	DefaultOverdue = 2 * time.Minute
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
