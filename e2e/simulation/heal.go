package simulation

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/simulation/broker"
	"github.com/belay-run/belay/internal/bus"
)

// heal checks progress, now that nothing goes wrong any more. People still answer
// and resume, but no one has to recover a thread.
func (w *world) heal(c *clients) {
	w.note("the storm is over")
	people := func() {
		for _, thread := range c.threads {
			for _, request := range w.family(thread).open {
				if w.family(thread).screened[request.ID] {
					c.do(thread, c.answer(request))
				}
			}
			for _, child := range slices.Sorted(maps.Keys(w.family(thread).accounts.resting)) {
				c.do(thread, &contracts.Resume{Header: contracts.Header{Child: child}})
			}
		}
	}
	for _, again := range c.sent[:min(len(c.sent), 4)] {
		again.by(again.thread, again.command)
	}
	settled := w.until(c, "nothing is outstanding", people, func(f *family) []string {
		left := slices.Concat(f.audit.Outstanding(), each("request %v", f.open), each("schedule %v", f.schedules))
		left = append(left, each("no copy of its own of %v", w.borrowed(f))...)
		if len(f.accounts.resting) > 0 {
			left = append(left, "a usage limit")
		}
		if f.erasures.pending {
			left = append(left, "a redaction")
		}
		if f.quarantines > 0 {
			left = append(left, "a quarantine")
		}
		for _, t := range w.living(f.ref.Thread) {
			if t.asking+t.connecting > 0 {
				left = append(left, "the agent of "+t.record+" waits for an answer")
			}
			left = append(left, each("the agent of "+t.record+" said %q unheard", f.accounts.unheard(t.said))...)
			if f.archived || w.drained(t.name) {
				left = append(left, "tree "+t.record+" of an archived thread, or on a drained node")
			}
		}
		return left
	})
	// Held messages take long to run, and show little, so most worlds leave them.
	drained := settled && (w.chance(0.8) || w.until(c, "every message has run", func() {
		people()
		for _, thread := range c.threads {
			if f := w.family(thread); f.archived && len(f.queued) > 0 {
				c.do(thread, &contracts.Unarchive{})
			}
			for _, child := range slices.Sorted(maps.Keys(w.family(thread).held)) {
				c.do(thread, &contracts.Resume{Header: contracts.Header{Child: child}})
			}
		}
	}, func(f *family) []string {
		return slices.Concat(f.audit.Outstanding(), each("message %v", f.queued))
	}))
	if !drained {
		return
	}

	w.until(c, "nothing is left", func() {
		for _, thread := range c.threads {
			if len(w.living(thread))+len(w.family(thread).open) == 0 {
				continue
			}
			// Each child gets its own Stop, as that of the root spares what a person started there.
			for _, child := range append([]string{""}, w.family(thread).children...) {
				c.do(thread, &contracts.Stop{Header: contracts.Header{Child: child}})
			}
		}
	}, func(f *family) []string {
		return slices.Concat(f.audit.Outstanding(), w.leftovers(f), w.unerased(f), w.unaccounted(f))
	})
}

// until lets time pass, and calls meanwhile whenever the clients are free, until
// no family has anything left.
func (w *world) until(c *clients, goal string, meanwhile func(), left func(*family) []string) bool {
	// The longest wait by design is that of a node for an answer that was lost.
	const patience = 90 * time.Second
	w.note("waiting until %s", goal)
	var all []string
	for began := time.Now(); time.Since(began) < patience && len(w.violations) == 0; {
		rest(w.life, 200*time.Millisecond+time.Since(began)/10)
		if all = nil; c.waiting > 0 {
			all = append(all, "a client waits for a receipt")
		}
		for _, thread := range c.threads {
			f := w.family(thread)
			all = slices.Concat(all, each(thread+": %v", left(f)), each(thread+": command %v", f.order.undecided))
		}
		if len(all) == 0 {
			return true
		}
		if c.waiting == 0 {
			meanwhile()
		}
	}
	if len(w.violations) == 0 {
		w.violate("it never came to be that %s: %q", goal, all)
	}
	return false
}

func (w *world) drained(node string) bool {
	return slices.ContainsFunc(w.broker.Contents("KV_"+contracts.BucketDrains), func(m *broker.Message) bool {
		return !m.Removal() && !m.Damaged && strings.HasSuffix(m.Subject, "."+node)
	})
}

func (w *world) leftovers(f *family) (left []string) {
	for _, t := range w.trees {
		if t.thread == f.ref.Thread && t.alive.Err() == nil {
			left = append(left, "tree "+t.record)
		}
	}
	streams := []string{
		contracts.StreamInbox, contracts.StreamRuns, contracts.StreamRequests,
		"KV_" + contracts.BucketLeases, "KV_" + contracts.BucketStops, "KV_" + bus.BucketWatches,
	}
	if f.deleted {
		streams = append(streams, contracts.StreamEvents, contracts.StreamRedacted, contracts.StreamDead,
			"KV_"+bus.BucketSnapshots, "KV_"+bus.BucketReceipts, "KV_"+bus.BucketGrants)
	}
	for _, stream := range streams {
		for _, m := range w.broker.Contents(stream) {
			key := strings.Replace(m.Subject, "."+string(contracts.ScopeThread)+".", ".", 1) // A grant's has its scope.
			// A damaged value is none, but it must not stay in a queue or hide a deadline.
			none := m.Removal() || m.Damaged && strings.HasPrefix(stream, "KV_") && stream != "KV_"+bus.BucketWatches
			remains := stream == contracts.StreamEvents && m.Seq >= f.last.Seq
			if !none && !remains && strings.Contains(key+".", "."+f.ref.String()+".") {
				left = append(left, m.Subject)
			}
		}
	}
	return left
}

func each[T any](format string, items []T) (lines []string) {
	for _, item := range items {
		lines = append(lines, fmt.Sprintf(format, item))
	}
	return lines
}
