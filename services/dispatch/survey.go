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
	"github.com/belay-run/belay/pkg/bus"
	"github.com/belay-run/belay/pkg/journal"
	"github.com/belay-run/belay/pkg/retry"
	"github.com/belay-run/belay/pkg/thread"
	"github.com/belay-run/belay/pkg/wire"
)

// survey has the families that were at work looked at again whenever this replica connects.
// The server may have restarted without its last writes, each stream to another point. A
// family whose work item or commit is gone would otherwise wait for an input that never comes.
type survey struct {
	bus     *bus.Bus
	log     *slog.Logger
	journal *journal.Journal
	loss    *lossCheck
}

func (s survey) run(ctx context.Context) error {
	for ctx.Err() == nil {
		link, cancel := s.bus.UntilReconnect(ctx)
		// Other partitions and replicas may have committed by now.
		connected := time.Now().Add(-bus.Timeout)
		_ = retry.Do(link, s.log, "look for lost writes", func() error { return s.once(link, connected) }) // It fails only with the context.
		<-link.Done()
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
		if err := s.tick(ctx, contracts.RefOf(name)); err != nil {
			return err
		}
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
		case errors.Is(err, journal.ErrBroken), errors.Is(err, journal.ErrNewerFormat): // Its next input says so.
		case err != nil:
			return err
		case unsettled:
			if err := s.tick(ctx, ref); err != nil {
				return err
			}
		}
	}
	return nil
}

// tick is slow enough that a Stop does not find thousands ahead of it.
func (s survey) tick(ctx context.Context, ref contracts.Ref) error {
	const pace = 2 * time.Millisecond
	if ref.Check() != nil {
		return nil //nolint:nilerr // No service reads such a key.
	}
	select {
	case <-time.After(pace):
	case <-ctx.Done():
	}
	return s.bus.Store(ctx, wire.InboxSubject(wire.FromSweep, ref, wire.Reissue), struct{}{})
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

// recent returns the families whose last commit is near the end of what the server had.
func (s survey) recent(ctx context.Context, connected time.Time) (refs []contracts.Ref, err error) {
	prefix := strings.TrimSuffix(contracts.EventsSubject(contracts.Ref{}), ".")
	subjects, err := s.bus.Subjects(ctx, contracts.StreamEvents, prefix+">")
	if err != nil {
		return nil, err
	}
	var end time.Time
	times := make([]time.Time, len(subjects))
	for i, subject := range subjects {
		last, err := s.bus.Last(ctx, contracts.StreamEvents, subject)
		if err != nil {
			return nil, err
		}
		if last != nil {
			times[i] = last.Time
		}
		if times[i].After(end) && times[i].Before(connected) {
			end = times[i]
		}
	}
	for i, subject := range subjects {
		if times[i].After(end.Add(-wire.LossReach)) {
			refs = append(refs, contracts.RefOf(strings.TrimPrefix(subject, prefix)))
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
