package dispatch

import (
	"context"
	"errors"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/wire"
)

// traces are a family's effects, as the store has them.
type traces struct {
	watches []bus.Entry[thread.Watch]
	markers []bus.Entry[contracts.StopMarker]
	leases  []bus.Entry[contracts.Lease]
	work    []wire.Work
	// erasure is set if one waits, and snapshot is the stream sequence of the latest.
	erasure  bool
	snapshot uint64
}

func (t traces) stamps() (stamps []wire.Stamp) {
	for _, watch := range t.watches {
		stamps = append(stamps, wire.Stamp{Revision: watch.Version})
	}
	for _, marker := range t.markers {
		stamps = append(stamps, wire.Stamp{Revision: marker.Version})
	}
	for _, work := range t.work {
		stamps = append(stamps, wire.Stamp{Revision: work.Revision})
	}
	return stamps
}

func (t traces) epochs() (highest uint64) {
	for _, lease := range t.leases {
		highest = max(highest, lease.Version)
	}
	return highest
}

// traceReader reads traces, and removes those that a loss has outdated.
type traceReader struct {
	journal *journal.Journal
	bus     *bus.Bus
	watches bus.Bucket[thread.Watch]
	stops   bus.Bucket[contracts.StopMarker]
	leases  bus.Bucket[contracts.Lease]
	roster  bus.Bucket[contracts.Node]
}

func newTraceReader(b *bus.Bus, j *journal.Journal) traceReader {
	return traceReader{
		journal: j, bus: b, watches: bus.NewBucket[thread.Watch](b, bus.BucketWatches), stops: bus.NewBucket[contracts.StopMarker](b, contracts.BucketStops),
		leases: bus.NewBucket[contracts.Lease](b, contracts.BucketLeases), roster: bus.NewBucket[contracts.Node](b, contracts.BucketRoster),
	}
}

func (r traceReader) read(ctx context.Context, ref contracts.Ref) (t traces, err error) {
	root, children := ref.String(), ref.String()+".*"
	if t.watches, err = r.watches.Entries(ctx, root); err != nil {
		return t, err
	}
	if t.markers, err = r.stops.Entries(ctx, root, children); err != nil {
		return t, err
	}
	if t.leases, err = r.leases.Entries(ctx, root, children); err != nil {
		return t, err
	}
	if t.snapshot, err = r.journal.SnapshotAt(ctx, ref); err != nil {
		return t, err
	}
	err = r.bus.Each(ctx, contracts.StreamRuns, wire.FamilyWork(ref), func(item *bus.Stored) {
		if work := new(wire.Work); contracts.Unmarshal(item.Data, work) == nil {
			t.work = append(t.work, *work)
		}
	})
	if err != nil {
		return t, err
	}
	erasure, err := r.bus.Last(ctx, contracts.StreamRuns, wire.ErasureSubject(ref))
	t.erasure = erasure != nil
	return t, err
}

// isolation takes a node that is unknown for one with the weakest.
func (r traceReader) isolation(ctx context.Context, name string) (contracts.Proof, error) {
	node, err := r.roster.Get(ctx, name)
	if node == nil {
		return contracts.ProofProcessGroup, err
	}
	return node.Isolation, nil
}

// clear removes the effects of an earlier era, which no state calls for or would replace.
// It reports whether there were any.
func (r traceReader) clear(ctx context.Context, state journal.State, t traces) (cleared bool, err error) {
	f := state.Family
	outdated := func(revision uint64) bool { return wire.EraOf(revision) < f.Era }
	for _, work := range t.work {
		if outdated(work.Revision) {
			cleared, err = true, errors.Join(err, r.bus.Withdraw(ctx, contracts.StreamRuns, work.Subject()))
		}
	}
	for _, marker := range t.markers {
		if marker.Value != nil && outdated(marker.Version) {
			cleared, err = true, errors.Join(err, unlessSuperseded(r.stops.Set(ctx, marker.Key, stampOf(state).Revision, nil)))
		}
	}
	for _, lease := range t.leases {
		if lease.Value != nil && f.Era > 0 && f.Orders(childIn(f.Ref, lease.Key)).Epoch == 0 {
			err = errors.Join(err, unlessSuperseded(r.leases.Set(ctx, lease.Key, f.Epochs, nil)))
		}
	}
	return cleared, err
}

func childIn(ref contracts.Ref, key string) string {
	return strings.TrimPrefix(strings.TrimPrefix(key, ref.String()), ".")
}
