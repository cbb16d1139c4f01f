package dispatch

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/dispatch/internal/replicas"
)

// tickFunc has a family looked at again, in its queue. The three types in this file find the
// reasons for that. They decide nothing, so their view may lag.
type tickFunc func(ctx context.Context, ref contracts.Ref, why string)

// sweeper gives a tick to each of this replica's families whose watch is due: its deadline has
// come, or its node is gone or drained.
//
// Dispatch writes a watch before it answers a claim. The leases would not do in its place, as
// a node can die between its claim and its lease.
type sweeper struct {
	bus     *bus.Bus
	group   *replicas.Group
	world   *world
	clock   *clock
	watches bus.Bucket[thread.Watch]
	tick    tickFunc
	// due is signalled when a deadline comes between two sweeps.
	due chan struct{}

	mu      sync.Mutex
	watched map[contracts.Ref]*watched
	sweptAt time.Time
	// wokeAt is the end of the last sleep that the families were told of.
	wokeAt time.Time
	// emptied are the drained nodes whose waiting runs have had their ticks.
	emptied []string
}

type watched struct {
	thread.Watch
	tickedAt time.Time
}

func newSweeper(b *bus.Bus, group *replicas.Group, w *world, c *clock, kv buckets, tick tickFunc) *sweeper {
	return &sweeper{
		bus: b, group: group, world: w, clock: c, watches: kv.watches.IfDamaged(dueAtOnce), tick: tick,
		due: make(chan struct{}, 1), watched: map[contracts.Ref]*watched{},
	}
}

// dueAtOnce stands in for a damaged watch. The tick that it causes writes the right one.
func dueAtOnce(written time.Time) thread.Watch { return thread.Watch{At: written} }

func (s *sweeper) run(ctx context.Context) error {
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return s.watches.Watch(ctx, ">", s.note) })
	g.Go(func() error {
		for {
			select {
			case <-time.After(s.untilNext(s.world.now())):
				s.once(ctx)
			case <-s.due:
			case <-ctx.Done():
				return nil
			}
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
func (s *sweeper) untilNext(world thread.World) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := s.sweptAt.Add(times.Sweep)
	for ref, w := range s.watched {
		if at := w.Deadline(world); !at.IsZero() && at.Before(next) && w.tickedAt.IsZero() && s.group.Has(ref) {
			next = at
		}
	}
	return next.Sub(world.Now)
}

func (s *sweeper) once(ctx context.Context) {
	world := s.world.poll(ctx, s.nodes())
	for _, ref := range s.pick(world) {
		s.tick(ctx, ref, wire.Sweep)
	}
	s.emptied = slices.DeleteFunc(slices.Clone(world.Drained.Nodes), func(node string) bool {
		return !slices.Contains(s.emptied, node) && s.tickWaiting(ctx, node) != nil
	})
}

// nodes returns those that hold an environment.
func (s *sweeper) nodes() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	nodes := map[string]bool{}
	for _, w := range s.watched {
		for _, host := range w.Hosts {
			nodes[host.Node] = true
		}
	}
	return slices.Sorted(maps.Keys(nodes))
}

// pick returns the families that are to get a tick, and counts them as having had it.
func (s *sweeper) pick(world thread.World) (refs []contracts.Ref) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := world.Now
	// A sleep moves the deadlines. That must be in the journals before a restart forgets it.
	wokeAt := s.clock.wokeAt(now)
	slept := !wokeAt.Equal(s.wokeAt)
	s.sweptAt, s.wokeAt = now, wokeAt
	for ref, w := range s.watched {
		wanted := slept && !w.At.IsZero() || w.Due(world) && now.Sub(w.tickedAt) > times.TickAgain
		if wanted && s.group.Has(ref) {
			w.tickedAt = now
			refs = append(refs, ref)
		}
	}
	return refs
}

// tickWaiting sends a tick to each family with a run that waits for a node.
func (s *sweeper) tickWaiting(ctx context.Context, node string) error {
	for after := uint64(0); ; {
		stored, err := s.bus.Next(ctx, contracts.StreamRuns, wire.NodeWork(node)+".>", after)
		if stored == nil || err != nil {
			return err
		}
		after = stored.Sequence
		if work := new(wire.Work); contracts.Unmarshal(stored.Data, work) == nil && work.Run != "" {
			s.tick(ctx, work.Ref, wire.Sweep)
		}
	}
}

// retainer looks for families that have gone unused, and gives each a tick. Watches would not
// do: every family would have one for ever, and those written before the setting would lack
// the deadline.
type retainer struct {
	bus       *bus.Bus
	log       *slog.Logger
	group     *replicas.Group
	retention thread.Retention
	tick      tickFunc
}

func (r retainer) run(ctx context.Context) error {
	if r.retention == (thread.Retention{}) {
		return nil
	}
	shortest := cmp.Or(r.retention.ArchiveAfter, r.retention.DeleteAfter)
	every := min(max(shortest/10, time.Second), time.Hour)
	for pause := min(every, time.Minute); retry.Pause(ctx, pause) == nil; pause = every {
		if err := r.tickUnused(ctx); err != nil && ctx.Err() == nil {
			r.log.Warn("retention did not see every thread", "error", err)
		}
	}
	return nil
}

func (r retainer) tickUnused(ctx context.Context) error {
	// Thousands of ticks at once would take the disk from the threads that are in use.
	pace := time.NewTicker(20 * time.Millisecond)
	defer pace.Stop()
	return lastCommits(ctx, r.bus, r.group, func(ref contracts.Ref, last *bus.Stored) {
		if r.overdue(last.Data, last.Time) {
			<-pace.C
			r.tick(ctx, ref, wire.Sweep)
		}
	})
}

// lastCommits reads the last commit of each of this replica's families.
func lastCommits(ctx context.Context, b *bus.Bus, group *replicas.Group, see func(contracts.Ref, *bus.Stored)) error {
	prefix := strings.TrimSuffix(contracts.EventsSubject(contracts.Ref{}), ".")
	subjects, err := b.Subjects(ctx, contracts.StreamEvents, prefix+">")
	if err != nil {
		return err
	}
	for _, subject := range subjects {
		ref := contracts.RefOf(strings.TrimPrefix(subject, prefix))
		if !group.Has(ref) {
			continue
		}
		last, err := b.Last(ctx, contracts.StreamEvents, subject)
		if err != nil {
			return err
		}
		if last != nil {
			see(ref, last)
		}
	}
	return nil
}

// overdue reports whether a family is worth a tick, going by its last commit.
func (r retainer) overdue(commit []byte, activeAt time.Time) bool {
	last, err := journal.Decode(commit)
	if last.IsTombstone() {
		return false
	}
	archived := last.Archived
	if !last.ActiveAt.IsZero() {
		activeAt = last.ActiveAt
	}
	for _, e := range last.Events {
		if data, ok := e.Data.(*contracts.ThreadArchived); ok { // A commit of format 1 says so in no other way.
			archived, activeAt = true, data.ActiveAt
		}
	}
	// In format 1, a command's commit does not say whether it was a use. The family knows.
	if last.Version == 1 && last.Receipt != nil && !archived {
		return err == nil
	}
	archive, remove := r.retention.Due(activeAt, archived, time.Now())
	return err == nil && (remove || archive)
}

// survey has this replica's families that were at work looked at again, whenever it connects
// or loses a peer. The server may have restarted without its last writes, each stream to
// another point. A replica may have died between a commit and its effects, for a sender who
// does not ask again. Such a family would otherwise wait for an input that never comes.
type survey struct {
	bus     *bus.Bus
	log     *slog.Logger
	group   *replicas.Group
	journal *journal.Journal
	buckets buckets
	tick    tickFunc
}

func (s survey) run(ctx context.Context) error {
	again := time.After(times.LateCommit)
	for ctx.Err() == nil {
		link, cancel := s.bus.UntilReconnect(ctx)
		// Other replicas may have committed by now.
		connected := time.Now().Add(-times.Exchange)
		// It fails only with the context.
		_ = retry.Do(link, s.log, "look for lost writes", func() error { return s.once(link, connected) })
		select {
		case <-link.Done():
			again = time.After(times.LateCommit)
		case <-s.group.Lost():
			again = time.After(times.LateCommit)
		case <-again:
		}
		cancel()
	}
	return nil
}

func (s survey) once(ctx context.Context, connected time.Time) error {
	engaged, err := s.engaged(ctx)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(engaged)) {
		s.reissue(ctx, contracts.RefOf(name))
	}
	recent, err := s.recent(ctx, connected)
	if err != nil {
		return err
	}
	for _, ref := range recent {
		if engaged[ref.String()] {
			continue
		}
		switch unsettled, err := s.unsettled(ctx, ref); {
		case bus.IsOutage(err) || ctx.Err() != nil:
			return err
		// A tick tries again, in the family's own time.
		case unsettled, errors.Is(err, journal.ErrBehind):
			s.reissue(ctx, ref)
		}
	}
	return nil
}

// reissue is slow enough to leave the disk to the threads that are in use.
func (s survey) reissue(ctx context.Context, ref contracts.Ref) {
	const pace = 2 * time.Millisecond
	if s.group.Has(ref) && retry.Pause(ctx, pace) == nil {
		s.tick(ctx, ref, wire.Reissue)
	}
}

// engaged returns the families with a lease, a Stop marker or a work item.
func (s survey) engaged(ctx context.Context) (map[string]bool, error) {
	names := map[string]bool{}
	add := func(key string) {
		tokens := strings.SplitN(key, ".", 3)
		names[strings.Join(tokens[:min(2, len(tokens))], ".")] = true
	}
	leases, err := s.buckets.leases.Entries(ctx, ">")
	if err != nil {
		return nil, err
	}
	for _, lease := range leases {
		if lease.Value != nil {
			add(lease.Key)
		}
	}
	markers, err := s.buckets.stops.Entries(ctx, ">")
	if err != nil {
		return nil, err
	}
	for _, marker := range markers {
		if marker.Value != nil {
			add(marker.Key)
		}
	}
	allWork := wire.FamilyWork(contracts.Ref{Project: "*", Thread: "*"})
	return names, s.bus.Each(ctx, contracts.StreamRuns, allWork, func(item *bus.Stored) {
		add(strings.SplitN(item.Subject, ".", 5)[4])
	})
}

// recent returns those of this replica's families whose last commit is near the end of what the server had.
func (s survey) recent(ctx context.Context, connected time.Time) (refs []contracts.Ref, err error) {
	var end time.Time
	committed := map[contracts.Ref]time.Time{}
	err = lastCommits(ctx, s.bus, s.group, func(ref contracts.Ref, last *bus.Stored) {
		refs, committed[ref] = append(refs, ref), last.Time
		if last.Time.After(end) && last.Time.Before(connected) {
			end = last.Time
		}
	})
	old := func(ref contracts.Ref) bool { return !committed[ref].After(end.Add(-times.LossReach)) }
	return slices.DeleteFunc(refs, old), err
}

// unsettled reports whether a family calls for any effect, or has a watch that is ahead of it.
func (s survey) unsettled(ctx context.Context, ref contracts.Ref) (bool, error) {
	watches, err := s.buckets.watches.Entries(ctx, ref.String())
	if err != nil {
		return false, err
	}
	state, err := s.journal.Load(ctx, ref)
	if err != nil {
		return false, err
	}
	ahead := slices.ContainsFunc(watches, func(w bus.Entry[thread.Watch]) bool {
		return w.Version > stampOf(state).Revision
	})
	return ahead || !state.Family.Effects().None(), nil
}
