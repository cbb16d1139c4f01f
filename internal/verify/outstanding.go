package verify

import (
	"fmt"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
)

// moment is the event with which something began.
type moment struct {
	seq  uint64
	time time.Time
}

func momentOf(e *contracts.Event) moment { return moment{e.Seq, e.Time} }

// Outstanding describes what should move by itself and has not yet, in a fixed
// order. It leaves out what waits for a person: a held queue, a paused thread and
// a quarantine. So it does a thread that waits out a usage limit.
func (j *Journal) Outstanding() []string {
	var all []string
	for id, s := range j.stops {
		if !s.settled {
			all = append(all, fmt.Sprintf("Stop %q has not settled", id))
		}
	}
	slices.Sort(all)
	if r := j.rewinds.pending; r != nil && !j.deleted {
		all = append(all, fmt.Sprintf("rewind %s has not ended", r.Rewind))
	}
	for _, t := range j.threads {
		for _, what := range t.outstanding() {
			if t.name != "" {
				what = t.name + ": " + what
			}
			all = append(all, what)
		}
	}
	return all
}

// Awaits reports whether the save or the rewind that the event seq asked for is pending.
func (j *Journal) Awaits(seq uint64) bool {
	return seq > 0 && slices.ContainsFunc(j.threads, func(t *thread) bool { return j.chore(t) == seq })
}

func (t *thread) outstanding() (all []string) {
	switch {
	case t.quarantined():
	case t.run != nil && t.run.env == nil:
		all = append(all, fmt.Sprintf("run %s waits for a node", t.run.id))
	case t.run != nil:
		all = append(all, fmt.Sprintf("run %s is in progress", t.run.id))
	case t.couldStart():
		all = append(all, "the head of the queue has not started")
	}
	if t.tearingDown() {
		all = append(all, fmt.Sprintf("environment %d is being torn down", t.env.epoch))
	}
	if t.owns() && t.files.saving > 0 {
		all = append(all, fmt.Sprintf("a save waits for node %s", t.files.node()))
	}
	if t.kind == contracts.ChildNative && t.atWork {
		all = append(all, "the subagent is at work")
	}
	for _, q := range t.open {
		if q.deadline.IsZero() {
			all = append(all, fmt.Sprintf("request %s has not been screened", q.id))
		}
	}
	return all
}

func (t *thread) tearingDown() bool { return t.env != nil && t.env.closing != "" && !t.env.lost }

// paused reports whether a run has left requests behind.
func (t *thread) paused() bool {
	return slices.ContainsFunc(t.open, func(q *request) bool { return q.work == nil })
}

// couldStart reports whether an idle thread has a message that nothing blocks.
func (t *thread) couldStart() bool {
	return (t.queued > 0 && !t.held || len(t.ahead) > 0) && t.stops == 0 && !t.tearingDown() && !t.paused() && t.rest.run == ""
}

// chore returns the seq that asked for what t's node should be doing to its folder, or 0.
func (j *Journal) chore(t *thread) uint64 {
	switch w := t.files; {
	case !t.owns():
		return 0
	case !j.rewinding(t) || w.saving > 0 && w.saving < j.rewinds.since:
		return w.saving
	case w.inUse():
		return 0
	}
	return j.rewinds.since
}
