package dispatch

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
)

// sweeper gives a tick to each of this replica's families whose deadline has come or whose node is
// gone or drained. It decides nothing, so its view may lag.
//
// It works from the watches, which dispatch writes before it answers a claim. The
// leases would not do: a node can die between its claim and its lease.
type sweeper struct {
	*dispatcher
	mu      sync.Mutex
	watched map[contracts.Ref]*watched
	sweptAt time.Time
	// wokeAt is the end of the last sleep that the families were told of.
	wokeAt time.Time
	// evacuated are the drained nodes whose waiting runs have had their ticks.
	evacuated []string
	// due is signalled when a deadline comes between two sweeps.
	due chan struct{}
}

type watched struct {
	thread.Watch
	tickedAt time.Time
}

func (d *dispatcher) sweep(ctx context.Context) error {
	s := &sweeper{dispatcher: d, watched: map[contracts.Ref]*watched{}, due: make(chan struct{}, 1)}
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return d.watches.Watch(ctx, ">", s.note) })
	g.Go(func() error {
		for {
			select {
			case <-time.After(s.untilNext(time.Now())):
			case <-s.due:
				continue
			case <-ctx.Done():
				return nil
			}
			s.once(ctx)
		}
	})
	return g.Wait()
}

func (s *sweeper) note(key string, watch *thread.Watch) {
	ref := contracts.RefOf(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	if watch == nil || ref.Check() != nil {
		delete(s.watched, ref)
		return
	}
	s.watched[ref] = &watched{Watch: *watch}
	if !watch.At.IsZero() && time.Until(watch.At) < times.Sweep {
		select {
		case s.due <- struct{}{}:
		default:
		}
	}
}

// untilNext is the time to the next deadline, or to the next look at the nodes.
func (s *sweeper) untilNext(now time.Time) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	next, inTouch := s.sweptAt.Add(times.Sweep), s.inTouch.steady(now)
	for ref, w := range s.watched {
		if at := w.dueAt(inTouch); !at.IsZero() && at.Before(next) && w.tickedAt.IsZero() && s.group.Has(ref) {
			next = at
		}
	}
	return next.Sub(now)
}

// dueAt is zero for a teardown whose report may be on its way.
func (w *watched) dueAt(inTouch bool) time.Time {
	if w.Teardown && !inTouch {
		return time.Time{}
	}
	return w.At
}

func (s *sweeper) once(ctx context.Context) {
	gone, now := s.gone(ctx), time.Now()
	drained := s.fleet.review(now, s.inTouch.steady(now))
	toLeave := func(w thread.Watch) bool {
		return slices.ContainsFunc(w.Hosts, func(h thread.Host) bool { return slices.Contains(gone, h) || slices.Contains(drained.Nodes, h.Node) }) ||
			slices.ContainsFunc(w.Chores, func(node string) bool { return slices.Contains(drained.Gone, node) })
	}
	for _, ref := range s.pick(now, toLeave) {
		s.tick(ctx, ref, wire.Sweep)
	}
	s.evacuated = slices.DeleteFunc(slices.Clone(drained.Nodes), func(node string) bool {
		return !slices.Contains(s.evacuated, node) && s.tickWaiting(ctx, node) != nil
	})
}

// gone returns the hosts that are known to have died or restarted.
func (s *sweeper) gone(ctx context.Context) (gone []thread.Host) {
	heard := true
	for host := range s.hosts() {
		current, err := s.incarnation(ctx, host.Node)
		if err != nil { // That proves nothing about the node.
			heard = false
			continue
		}
		if s.inTouch.mark(time.Now()); current != host.Incarnation && !s.mayReturn(current) {
			gone = append(gone, host)
		}
	}
	if heard { // With no host, there is nothing to miss.
		s.inTouch.mark(time.Now())
	}
	return gone
}

func (s *sweeper) hosts() map[thread.Host]bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	hosts := map[thread.Host]bool{}
	for _, w := range s.watched {
		for _, host := range w.Hosts {
			hosts[host] = true
		}
	}
	return hosts
}

// pick returns the families that are to get a tick, and counts them as having had it.
func (s *sweeper) pick(now time.Time, toLeave func(thread.Watch) bool) (refs []contracts.Ref) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sweptAt = now
	inTouch, wokeAt := s.inTouch.steady(now), s.sleeps.wokeAt(now)
	// A sleep moves the deadlines. That must be in the journals before a restart forgets it.
	slept := !wokeAt.Equal(s.wokeAt)
	s.wokeAt = wokeAt
	for ref, w := range s.watched {
		at := w.dueAt(inTouch)
		due := !at.IsZero() && !now.Before(at)
		wanted := slept && !w.At.IsZero() || (due || toLeave(w.Watch)) && now.Sub(w.tickedAt) > times.TickAgain
		if wanted && s.group.Has(ref) {
			w.tickedAt = now
			refs = append(refs, ref)
		}
	}
	return refs
}
