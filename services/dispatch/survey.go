package dispatch

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/dispatch/internal/replicas"
)

// survey has this replica's families that were at work looked at again, whenever it connects
// or loses a peer. The server may have restarted without its last writes, each stream to
// another point. A replica may have died between a commit and its effects, for a sender who
// does not ask again. Such a family would otherwise wait for an input that never comes.
type survey struct {
	bus     *bus.Bus
	log     *slog.Logger
	journal *journal.Journal
	loss    *lossCheck
	group   *replicas.Group
	// reissue has a family's effects issued again, in its queue.
	reissue func(contracts.Ref)
}

func (s survey) run(ctx context.Context) error {
	again := time.After(times.LateCommit)
	for ctx.Err() == nil {
		link, cancel := s.bus.UntilReconnect(ctx)
		// Other replicas may have committed by now.
		connected := time.Now().Add(-times.Exchange)
		_ = retry.Do(link, s.log, "look for lost writes", func() error { return s.once(link, connected) }) // It fails only with the context.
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
		s.tick(ctx, contracts.RefOf(name))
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
			s.tick(ctx, ref)
		}
	}
	return nil
}

// tick is slow enough to leave the disk to the threads that are in use.
func (s survey) tick(ctx context.Context, ref contracts.Ref) {
	const pace = 2 * time.Millisecond
	if s.group.Has(ref) && retry.Pause(ctx, pace) == nil {
		s.reissue(ref)
	}
}

// engaged returns the families with a lease, a Stop marker or a work item.
func (s survey) engaged(ctx context.Context) (map[string]bool, error) {
	names := map[string]bool{}
	add := func(key string) {
		tokens := strings.SplitN(key, ".", 3)
		names[strings.Join(tokens[:min(2, len(tokens))], ".")] = true
	}
	leases, err := s.loss.traces.leases.Entries(ctx, ">")
	if err != nil {
		return nil, err
	}
	for _, lease := range leases {
		if lease.Value != nil {
			add(lease.Key)
		}
	}
	markers, err := s.loss.traces.stops.Entries(ctx, ">")
	if err != nil {
		return nil, err
	}
	for _, marker := range markers {
		if marker.Value != nil {
			add(marker.Key)
		}
	}
	return names, s.bus.Each(ctx, contracts.StreamRuns, wire.FamilyWork(contracts.Ref{Project: "*", Thread: "*"}), func(item *bus.Stored) {
		add(strings.SplitN(item.Subject, ".", 5)[4])
	})
}

// recent returns those of this replica's families whose last commit is near the end of what the server had.
func (s survey) recent(ctx context.Context, connected time.Time) (refs []contracts.Ref, err error) {
	prefix := strings.TrimSuffix(contracts.EventsSubject(contracts.Ref{}), ".")
	subjects, err := s.bus.Subjects(ctx, contracts.StreamEvents, prefix+">")
	if err != nil {
		return nil, err
	}
	refOf := func(subject string) contracts.Ref { return contracts.RefOf(strings.TrimPrefix(subject, prefix)) }
	subjects = slices.DeleteFunc(subjects, func(subject string) bool { return !s.group.Has(refOf(subject)) })
	var end time.Time
	commits := make([]time.Time, len(subjects))
	for i, subject := range subjects {
		last, err := s.bus.Last(ctx, contracts.StreamEvents, subject)
		if err != nil {
			return nil, err
		}
		if last != nil {
			commits[i] = last.Time
		}
		if commits[i].After(end) && commits[i].Before(connected) {
			end = commits[i]
		}
	}
	for i, subject := range subjects {
		if commits[i].After(end.Add(-times.LossReach)) {
			refs = append(refs, refOf(subject))
		}
	}
	return refs, nil
}

// unsettled reports whether a family calls for any effect, or has a watch that is ahead of it.
func (s survey) unsettled(ctx context.Context, ref contracts.Ref) (bool, error) {
	watches, err := s.loss.traces.watches.Entries(ctx, ref.String())
	if err != nil {
		return false, err
	}
	state, err := s.journal.Load(ctx, ref)
	if err != nil {
		return false, err
	}
	ahead := slices.ContainsFunc(watches, func(w bus.Entry[thread.Watch]) bool { return w.Version > stampOf(state).Revision })
	return ahead || !state.Family.Effects().None(), nil
}
