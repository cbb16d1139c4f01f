//go:build linux

package chaos

import (
	"fmt"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/chaos/evidence"
)

// span is the time in which an environment gave signs of life.
type span struct {
	evidence.Witness
	first, last time.Time
	// child is known once a task has received a message.
	child string
}

func (s *span) String() string {
	return fmt.Sprintf("environment %s, alive from %s to %s,", s.ID, s.first.Format(clock), s.last.Format(clock))
}

func (t *trial) lives() (spans []*span) {
	recipients, byID := map[string]string{}, map[string]*span{}
	for _, e := range t.events {
		if delivered, ok := e.Data.(*contracts.MessageDelivered); ok {
			recipients[delivered.Text] = e.Child
		}
	}
	for _, fact := range t.facts {
		s := byID[fact.ID]
		if s == nil {
			s = &span{Witness: fact.Witness, first: fact.Time}
			byID[fact.ID], spans = s, append(spans, s)
		}
		if fact.Time.After(s.last) {
			s.last = fact.Time
		}
		if fact.Kind == evidence.Received {
			s.child = recipients[fact.Text]
		}
	}
	return spans
}

// checkStops does not take a Stop's word for what it covers: no environment under
// its thread may live both before and after the moment that it settles.
func (t *trial) checkStops(spans []*span) {
	waiting, stale := map[string]uint64{}, map[string]bool{}
	for _, e := range t.events {
		switch data := e.Data.(type) {
		case *contracts.StopRequested:
			waiting[data.Stop], stale[data.Stop] = e.Seq, data.Stale
		case *contracts.StopSettled:
			delete(waiting, data.Stop)
			if data.Outcome == contracts.StopFailed || stale[data.Stop] {
				continue
			}
			for _, s := range spans {
				if (e.Child == "" || e.Child == s.child) && s.first.Before(e.Time) && s.last.After(e.Time) {
					t.fail(e.Seq, "%v outlived Stop %s, which settled as %s at %s", s, data.Stop, data.Outcome, e.Time.Format(clock))
				}
			}
		default:
		}
	}
	for stop, seq := range waiting {
		t.fail(seq, "Stop %s never settled", stop)
	}
}

func (t *trial) checkOverlap(spans []*span) {
	latest := map[string]*span{}
	for _, s := range spans {
		if s.Task && s.child == "" {
			continue
		}
		if before := latest[s.child]; before != nil && before.last.After(s.first) {
			t.fail(t.at(s.first), "%v and %v are of one thread", before, s)
		}
		latest[s.child] = s
	}
}

// checkNatives holds each native child to a subagent that there was. It must end, no
// later than its process, and as completed only if the subagent got to its end.
func (t *trial) checkNatives() {
	type native struct {
		seq, epoch uint64
		title      string
	}
	spawned, finished, working := map[string]int{}, map[string]bool{}, map[string]native{}
	for _, fact := range t.facts {
		if fact.Kind == evidence.Spawned {
			spawned[fact.Text]++
		}
		finished[fact.Text] = finished[fact.Text] || fact.Kind == evidence.Finished
	}
	released := map[uint64]time.Time{}
	for _, e := range t.events {
		switch data := e.Data.(type) {
		case *contracts.ChildCreated:
			if data.Kind != contracts.ChildNative {
				break
			}
			working[e.Child] = native{e.Seq, data.Epoch, data.Title}
			if spawned[data.Title]--; spawned[data.Title] < 0 {
				t.fail(e.Seq, "%s stands for no subagent", e.Child)
			}
		case *contracts.EnvironmentReleased:
			released[data.Epoch] = e.Time
		case *contracts.ChildEnded:
			n, ok := working[e.Child]
			if delete(working, e.Child); ok && data.Outcome == contracts.ChildCompleted && !finished[n.title] {
				t.fail(e.Seq, "%s is completed, but its subagent never finished", e.Child)
			}
			if at, gone := released[n.epoch]; ok && gone && e.Time.After(at) {
				t.fail(e.Seq, "%s outlived its process", e.Child)
			}
		default:
		}
	}
	for child, n := range working {
		t.fail(n.seq, "%s never ended", child)
	}
}
