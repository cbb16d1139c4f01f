package dispatch

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/thread"
	"github.com/belay-run/belay/pkg/wire"
)

const (
	sweepEvery = 500 * time.Millisecond
	// tickAgain is how long a tick has to take effect before another follows.
	tickAgain = 5 * time.Second
)

// sweeper sends a tick to each family whose deadline has come or whose node has
// gone. It decides nothing, so every replica can sweep, on a view that lags.
//
// It works from the watches, which dispatch writes before it acks a claim. The
// leases would not do: a node can die between its claim and its lease.
type sweeper struct {
	*dispatcher
	// settledAt is when the nodes have had time to report what they did while
	// dispatch was away. Until then, their deadlines say nothing about them.
	settledAt time.Time
	mu        sync.Mutex
	watched   map[contracts.Ref]*watched
	sweptAt   time.Time
	// due is signalled when a deadline comes between two sweeps.
	due chan struct{}
}

type watched struct {
	thread.Watch
	tickedAt time.Time
}

func (d *dispatcher) sweep(ctx context.Context) error {
	s := &sweeper{
		dispatcher: d, settledAt: time.Now().Add(failover + time.Second),
		watched: map[contracts.Ref]*watched{}, due: make(chan struct{}, 1),
	}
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
	var ref contracts.Ref
	ref.Project, ref.Thread, _ = strings.Cut(key, ".")
	s.mu.Lock()
	defer s.mu.Unlock()
	if watch == nil {
		delete(s.watched, ref)
		return
	}
	s.watched[ref] = &watched{Watch: *watch}
	if !watch.At.IsZero() && time.Until(watch.At) < sweepEvery {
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
	next := s.sweptAt.Add(sweepEvery)
	for _, w := range s.watched {
		if at := s.dueAt(w); !at.IsZero() && at.Before(next) && w.tickedAt.IsZero() {
			next = at
		}
	}
	return next.Sub(now)
}

func (s *sweeper) dueAt(w *watched) time.Time {
	if w.Teardown && w.At.Before(s.settledAt) {
		return s.settledAt
	}
	return w.At
}

func (s *sweeper) once(ctx context.Context) {
	var gone []thread.Host
	for host := range s.hosts() {
		// An error proves nothing about the node.
		if current, err := s.incarnation(ctx, host.Node); err == nil && current != host.Incarnation {
			gone = append(gone, host)
		}
	}
	for _, ref := range s.pick(time.Now(), gone) {
		if err := s.bus.Store(ctx, wire.InboxSubject(wire.FromSweep, ref, "sweep"), struct{}{}); err != nil && ctx.Err() == nil {
			s.log.Warn("a tick was not stored", "thread", ref, "error", err)
		}
	}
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

func (s *sweeper) pick(now time.Time, gone []thread.Host) (refs []contracts.Ref) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sweptAt = now
	for ref, w := range s.watched {
		due := !w.At.IsZero() && !now.Before(s.dueAt(w))
		orphaned := slices.ContainsFunc(w.Hosts, func(h thread.Host) bool { return slices.Contains(gone, h) })
		if (due || orphaned) && now.Sub(w.tickedAt) > tickAgain {
			w.tickedAt = now
			refs = append(refs, ref)
		}
	}
	return refs
}
