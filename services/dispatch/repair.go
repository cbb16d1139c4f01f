package dispatch

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/wire"
)

// mendEvery is for a cluster, where the server that has such keys can take the lead
// long after its crash, with no sign to a client.
const mendEvery = time.Hour

// mender removes the keys that a crash of NATS has brought back. That befalls a key
// whose marker is gone (see [bus.Bucket]): an earlier release let markers expire, and
// `nats kv compact` purges them. What it removes has a marker, and is gone for good.
type mender struct {
	bus     *bus.Bus
	log     *slog.Logger
	journal *journal.Journal
	buckets buckets
}

// run mends at the start, and whenever the server may have restarted.
func (m mender) run(ctx context.Context) error {
	for ctx.Err() == nil {
		link, cancel := m.bus.UntilReconnect(ctx)
		_ = retry.Do(link, m.log, "mend the buckets", func() error { return m.mend(link) }) // It fails only with the context.
		_ = retry.Pause(link, mendEvery)
		cancel()
	}
	return nil
}

func (m mender) mend(ctx context.Context) error {
	lease := func(s journal.State, key string, lease *contracts.Lease) (uint64, bool) {
		later := !s.Family.Deleted && lease.Epoch > s.Family.Epochs
		return lease.Epoch, later || seatOf(s.Family, key).Orders.Epoch == lease.Epoch
	}
	marker := func(s journal.State, key string, _ *contracts.StopMarker) (uint64, bool) {
		return stampOf(s).Revision, seatOf(s.Family, key).Marker != nil
	}
	watch := func(s journal.State, _ string, _ *thread.Watch) (uint64, bool) {
		return stampOf(s).Revision, !s.Family.Effects().Watch.Equal(thread.Watch{})
	}
	return errors.Join(
		m.markAbsent(ctx),
		removeUnwanted(ctx, m, contracts.BucketLeases, lease),
		removeUnwanted(ctx, m, contracts.BucketStops, marker),
		removeUnwanted(ctx, m, bus.BucketWatches, watch),
	)
}

// markAbsent gives a marker to each node that has no heartbeat or no drain. No journal
// says whether a drain is wanted, so one that had come back could not be removed.
func (m mender) markAbsent(ctx context.Context) error {
	nodes := bus.NewBucket[contracts.Node](m.bus, contracts.BucketNodes)
	drains := bus.NewBucket[contracts.Drain](m.bus, contracts.BucketDrains)
	return m.buckets.roster.Each(ctx, "*", func(name string, _ *contracts.Node) error {
		return errors.Join(drains.KeepAbsent(ctx, name), nodes.KeepAbsent(ctx, name))
	})
}

// removeUnwanted removes the keys that their families' states do not ask for. The
// version keeps a state that lags from removing the key of a later one.
func removeUnwanted[T any](
	ctx context.Context, m mender, name string,
	wants func(s journal.State, key string, value *T) (version uint64, wanted bool),
) error {
	bucket := bus.NewBucket[T](m.bus, name)
	return bucket.Each(ctx, ">", func(key string, value *T) error {
		ref := contracts.RefOf(key)
		ref.Thread, _, _ = strings.Cut(ref.Thread, ".") // A child's name may follow.
		if ref.Check() != nil {
			return nil //nolint:nilerr // No service reads such a key.
		}
		state, err := m.journal.Load(ctx, ref)
		if bus.IsUnanswered(err) || ctx.Err() != nil {
			return err
		} else if err != nil {
			m.log.Warn("a key was not checked against its journal", "bucket", name, "key", key, "error", err)
			return nil
		}
		version, wanted := wants(state, key, value)
		if wanted {
			return nil
		}
		return unlessSuperseded(bucket.Set(ctx, key, version, nil))
	})
}

// seatOf returns what must exist for the thread with that key, which is nothing if there is none.
func seatOf(f *thread.Family, key string) thread.SeatEffects {
	for _, seat := range f.Effects().Seats {
		if seat.Orders.Key() == key {
			return seat
		}
	}
	return thread.SeatEffects{}
}

// replaceDamaged takes a complaint of a damaged work item or screening, or a verdict that cannot
// be read, and has that item made again from the journal. Its run or request would otherwise wait
// for ever: clients and nodes repeat what gets no answer, but approval does not.
func replaceDamaged(ctx context.Context, b *bus.Bus, e envelope) error {
	source, last := e.source, e.last
	var err error
	switch {
	case e.ref.Check() != nil:
		return nil //nolint:nilerr // It names no thread, so there is nothing to mend.
	case source == wire.FromNode && e.damaged != "":
		err = dropDamagedWork(ctx, b, e.ref)
	case source == wire.FromApproval && contracts.CheckName("request", last) == nil:
		screening := wire.Screening{
			Project: e.ref.Project, Request: contracts.Request{Thread: e.ref.Thread, Ask: contracts.Ask{ID: last}},
		}
		err = b.Withdraw(ctx, contracts.StreamRequests, screening.Subject())
	default:
		return nil
	}
	if err != nil {
		return err
	}
	return b.Issue(ctx, wire.InboxSubject(wire.FromSweep, e.ref, wire.Reissue), struct{}{})
}

// dropDamagedWork looks for itself, so that no node can have a sound item removed.
func dropDamagedWork(ctx context.Context, b *bus.Bus, ref contracts.Ref) error {
	for after := uint64(0); ; {
		item, err := b.Next(ctx, contracts.StreamRuns, wire.FamilyWork(ref), after)
		if item == nil || err != nil {
			return err
		}
		if _, damaged := wire.ReadItem[wire.Work](item.Subject, item.Data); damaged != nil {
			if err := b.ShredMsg(ctx, contracts.StreamRuns, item.Sequence); err != nil {
				return err
			}
		}
		after = item.Sequence
	}
}
