package thread

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
)

// World is all that the rules need to know besides the journal. Dispatch only observes it.
// What follows from it, such as whether a node counts as dead, is decided here.
type World struct {
	Now time.Time
	// Sleeps are the times in which the whole deployment stood still, as on a laptop, so
	// that no agent could work and no person could answer.
	Sleeps []Sleep
	// Nodes are looked up only for an input that [NeedsNodes].
	Nodes Liveness
	// OutOfTouch is set while nodes may not have got through since an outage. Their silence
	// then proves nothing: a heartbeat may have expired only because NATS was away, and a
	// teardown that is past its deadline may be over, with its report on the way.
	OutOfTouch bool
	Drained    Drained
	Store      Store
	Retention  Retention
}

// Sleep is one time in which the deployment stood still.
type Sleep struct{ From, Until time.Time }

// Liveness maps a node to its current incarnation, or to "" if its heartbeat has expired.
// It leaves out a node whose heartbeat was not read, or could not be.
type Liveness map[string]string

// NeedsNodes reports whether an input's decision depends on which of the family's nodes live.
func NeedsNodes(in Input) bool {
	c, _ := in.(Command)
	_, tick := in.(Tick)
	return tick || c.Verb == contracts.VerbAnswer || c.Verb == contracts.VerbRecover
}

// incarnation returns a node's, or "" if it is dead. Known is false while neither can be told.
func (w World) incarnation(node string) (incarnation string, known bool) {
	incarnation, known = w.Nodes[node]
	return incarnation, known && (incarnation != "" || !w.OutOfTouch)
}

// ended says how one life of a node has ended, if it is known to have.
func (w World) ended(h Host) string {
	switch incarnation, known := w.incarnation(h.Node); {
	case known && incarnation == "":
		return fmt.Sprintf("node %s stopped sending heartbeats", h.Node)
	case known && incarnation != h.Incarnation:
		return fmt.Sprintf("node %s was restarted", h.Node)
	}
	return ""
}

// silent reports whether a node has no heartbeat, for whatever reason.
func (w World) silent(node string) bool {
	incarnation, read := w.Nodes[node]
	return read && incarnation == ""
}

// Drained are the nodes whose threads are to move, and have somewhere to go.
type Drained struct {
	Nodes []string
	// Gone are those of them whose heartbeat has expired, and that can save nothing.
	Gone []string
}

// DrainsInForce picks from the stored drains, given the pool of each live node.
//
// A thread gives up its ignored files and its session by moving, so it stays while its pool
// has no other node to go to. The drain that a node leaves at its shutdown starts later, and
// lapses if the node comes back.
func (w World) DrainsInForce(drains map[string]contracts.Drain, pools map[string]string) (inForce Drained) {
	open := map[string]bool{}
	for name, pool := range pools {
		_, drained := drains[name]
		open[pool] = open[pool] || !drained
	}
	for _, name := range slices.Sorted(maps.Keys(drains)) {
		drain := drains[name]
		_, alive := pools[name]
		if !open[drain.Pool] || w.Now.Before(drain.From) || alive && drain.Shutdown {
			continue
		}
		inForce.Nodes = append(inForce.Nodes, name)
		if !alive && !w.OutOfTouch {
			inForce.Gone = append(inForce.Gone, name)
		}
	}
	return inForce
}

func (w World) drained(node string) bool { return slices.Contains(w.Drained.Nodes, node) }

func (w World) drainedAndGone(node string) bool { return slices.Contains(w.Drained.Gone, node) }

// Store says how much room NATS has.
type Store struct {
	Fill Fill
	// Refusal gives a sender the figures and the remedy. It is set unless the store is Roomy.
	Refusal *contracts.Refusal
}

// Fill is how full the store is.
type Fill uint8

// The fills, in order.
const (
	Roomy      Fill = iota
	NearlyFull      // new work is refused, and what was accepted goes on
	Full            // what is left is for ending work
)

// Retention says how long a family may go unused. 0 is for ever.
type Retention struct{ ArchiveAfter, DeleteAfter time.Duration }

// Due reports whether a family that was last used at a time is old enough for either step.
func (r Retention) Due(activeAt time.Time, archived bool, now time.Time) (archive, remove bool) {
	age := now.Sub(activeAt)
	return r.ArchiveAfter > 0 && age >= r.ArchiveAfter && !archived, r.DeleteAfter > 0 && age >= r.DeleteAfter
}

// wake moves the family's deadlines by the sleeps since its last event. It returns nil if
// there is nothing to move.
func (f *Family) wake(w World) *draft {
	var slept time.Duration
	for _, s := range w.Sleeps {
		if !s.Until.After(w.Now) {
			slept += max(0, min(s.Until.Sub(s.From), s.Until.Sub(f.UpdatedAt)))
		}
	}
	if slept < time.Millisecond || !f.onTheClock() {
		return nil
	}
	d := f.draft(w)
	d.emit(d.Threads[0], "", &contracts.ThreadSlept{SleptMS: slept.Milliseconds()})
	return d
}

// onTheClock reports whether the family has a deadline that a sleep moves.
func (f *Family) onTheClock() bool {
	return slices.ContainsFunc(f.Requests, func(r Request) bool { return r.State == contracts.StatePending }) ||
		slices.ContainsFunc(f.Threads, func(t *Thread) bool {
			return t.Env != nil && !t.quarantined() && (t.closing() || !earliest(f.overtimeAt(t), f.silentAt(t)).IsZero())
		})
}

// onSlept moves the deadlines whose passing would cost a run, a call or a request. Those
// of schedules and usage limits are times of day, and a pause costs nothing.
func (f *Family) onSlept(d time.Duration) {
	for i := range f.Requests {
		if r := &f.Requests[i]; r.State == contracts.StatePending {
			r.ExpiresAt, r.ClosureTimeout = r.ExpiresAt.Add(d), r.ClosureTimeout+d
		}
	}
	for _, t := range f.Threads {
		if t.claimed() {
			t.Run.StartedAt = t.Run.StartedAt.Add(d)
		}
		if t.closing() {
			t.Env.ClosingAt = t.Env.ClosingAt.Add(d)
		}
		if t.Env != nil {
			t.Env.HeardAt = t.Env.HeardAt.Add(d)
		}
	}
}
