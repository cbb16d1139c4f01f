package dispatch

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/wire"
)

// effects makes the streams, the buckets and the nodes match a family's committed state.
// Each write is harmless to repeat, and carries a version that keeps it from undoing a later one.
type effects struct {
	bus     *bus.Bus
	buckets buckets
}

// buckets are the key-value buckets that dispatch keeps in step with the journals, or reads.
type buckets struct {
	stops   bus.Bucket[contracts.StopMarker]
	leases  bus.Bucket[contracts.Lease]
	grants  bus.Bucket[contracts.Grant]
	watches bus.Bucket[thread.Watch]
	roster  bus.Bucket[contracts.Node]
}

func newBuckets(b *bus.Bus) buckets {
	return buckets{
		stops:   bus.NewBucket[contracts.StopMarker](b, contracts.BucketStops),
		leases:  bus.NewBucket[contracts.Lease](b, contracts.BucketLeases),
		grants:  bus.NewBucket[contracts.Grant](b, bus.BucketGrants),
		watches: bus.NewBucket[thread.Watch](b, bus.BucketWatches),
		roster:  bus.NewBucket[contracts.Node](b, contracts.BucketRoster),
	}
}

// issueAfter issues the effects that an input has added, or all of them where some may be
// missing. It reports whether a run is among them that waits for one node.
func (fx effects) issueAfter(
	ctx context.Context, m *memo, in thread.Input, r journal.Result, w thread.World, distrust bool,
) (newWork bool, err error) {
	had, want := r.Before.EffectsIn(w), r.Family.EffectsIn(w)
	complete := m.issued == r.Before.Stamp(r.Since)
	all := distrust || mayLackEffects(in, r, had, complete)
	m.issued = wire.Stamp{}

	for _, node := range left(had, want) {
		if had.Work, err = fx.withdraw(ctx, r.Family, node, had.Work, want.Work); err != nil {
			return false, err
		}
	}
	newWork = slices.ContainsFunc(want.Work, func(w wire.Work) bool {
		return w.Run != "" && w.Node != "" && !slices.Contains(had.Work, w)
	})
	if all {
		had = thread.Effects{}
	}
	if err := fx.tellNodes(ctx, in, r.State, had, want); err != nil {
		return newWork, err
	}
	if err := storeChanges(fx.records(ctx, r.State, had), fx.records(ctx, r.State, want), all); err != nil {
		return newWork, err
	}
	// A family that was at rest lacks no effect. What it has too many of, the survey removes.
	if all || complete || r.Before != r.Family {
		m.issued = stampOf(r.State)
	}
	return newWork, nil
}

// mayLackEffects reports whether the state that an input met may have effects that were never
// issued. Unless they are known to be complete, a replica may have died just after that state's
// commit, whose input this one then repeats or overtakes. A tick that commits nothing may
// be the sweep's complaint about an effect.
func mayLackEffects(in thread.Input, r journal.Result, had thread.Effects, complete bool) bool {
	_, tick := in.(thread.Tick)
	report, isReport := in.(thread.Report)
	mayRepeat := r.Before == r.Family && (!isReport || !onlyAsks(report))
	return mayRepeat && tick || !complete && (mayRepeat || !had.None())
}

// tellNodes sends the orders that have news. They wait for no write but that of a grant,
// which must be in place before the agent hears its answer, and can ask again.
func (fx effects) tellNodes(ctx context.Context, in thread.Input, s journal.State, had, want thread.Effects) error {
	for _, grant := range want.Grants {
		if slices.Contains(had.Grants, grant) {
			continue
		}
		if err := fx.issueGrant(ctx, grant); err != nil {
			return err
		}
	}
	for i, seat := range want.Seats {
		var before wire.Orders
		if i < len(had.Seats) {
			before = had.Seats[i].Orders
		}
		orders := seat.Orders
		if orders.Node == "" || !orders.AddsTo(before) || answers(orders, in) {
			continue
		}
		if err := fx.sendOrders(wire.OrdersSubject(orders.Node), orders, s); err != nil {
			return err
		}
	}
	return nil
}

// record is one thing that the store must have, or must not.
type record struct {
	// key tells it from the family's other records.
	key any
	// value is nil for one that must be absent.
	value any
	// write makes it so. It is nil where that is a node's job.
	write func() error
}

// The keys of records, besides a work item, which is its own.
type (
	subjectKey string
	markerKey  string
	leaseKey   string
	watchKey   struct{}
)

// records lists the stored part of a set of effects.
func (fx effects) records(ctx context.Context, s journal.State, set thread.Effects) (records []record) {
	ref, revision := s.Family.Ref, stampOf(s).Revision
	item := func(key any, subject string, body any) {
		records = append(records, record{key, true, func() error { return fx.bus.Issue(ctx, subject, body) }})
	}
	for _, work := range set.Work {
		stamped := work
		stamped.Revision = revision
		item(work, work.Subject(), stamped)
	}
	for _, screening := range set.Screenings {
		item(subjectKey(screening.Subject()), screening.Subject(), screening)
	}
	if subject := wire.ErasureSubject(ref); set.Erase {
		item(subjectKey(subject), subject, ref)
	}
	if subject := wire.RedactionSubject(ref, set.Redact); set.Redact != "" {
		item(subjectKey(subject), subject, ref)
	}

	for _, seat := range set.Seats {
		if seat.Unused {
			continue
		}
		key := seat.Orders.Key()
		records = append(records, keyValue(ctx, fx.buckets.stops, markerKey(key), key, revision, seat.Marker))
		// A node takes its own lease, and removes it, unless an operator has spoken for that node.
		lease := record{key: leaseKey(key), value: true}
		if seat.Orders.Epoch == 0 {
			lease = keyValue(ctx, fx.buckets.leases, lease.key, key, s.Family.Epochs, nil)
		}
		records = append(records, lease)
	}
	watch := &set.Watch
	if watch.Equal(thread.Watch{}) {
		watch = nil
	}
	return append(records, keyValue(ctx, fx.buckets.watches, watchKey{}, ref.String(), revision, watch))
}

func keyValue[T any](ctx context.Context, b bus.Bucket[T], id any, key string, version uint64, value *T) record {
	r := record{key: id, write: func() error { return unlessSuperseded(b.Set(ctx, key, version, value)) }}
	if value != nil {
		r.value = *value
	}
	return r
}

// storeChanges writes the records that differ from those in place, or else all. They are in
// several streams, each of which syncs by itself, so the writes overlap.
func storeChanges(had, want []record, all bool) error {
	inPlace := make(map[any]any, len(had))
	for _, r := range had {
		inPlace[r.key] = r.value
	}
	const atOnce = 8
	var writes errgroup.Group
	writes.SetLimit(atOnce)
	for _, r := range want {
		if r.write != nil && (all || !reflect.DeepEqual(inPlace[r.key], r.value)) {
			writes.Go(r.write)
		}
	}
	return writes.Wait()
}

// withdraw takes items back from a node that a thread has left, and that may never come
// back for them. If this is missed, they only take up room. It returns those of had that
// are still in place.
func (fx effects) withdraw(
	ctx context.Context, f *thread.Family, node string, had, want []wire.Work,
) ([]wire.Work, error) {
	if !slices.Contains(f.Nodes(), node) {
		return nil, fx.bus.Withdraw(ctx, contracts.StreamRuns, wire.NodeWork(node)+"."+f.Ref.String()+".*")
	}
	// A family's folders leave one by one, each after its save. To issue all of its
	// items again each time would take the square of their number.
	for _, work := range had {
		if work.Node == node && !slices.Contains(want, work) {
			if err := fx.bus.Withdraw(ctx, contracts.StreamRuns, work.Subject()); err != nil {
				return nil, err
			}
		}
	}
	return had, nil
}

// left returns the nodes that a thread of the family has been taken off.
func left(had, want thread.Effects) (nodes []string) {
	for i, seat := range had.Seats {
		if seat.Home != "" && (want.Erase || seat.Home != want.Seats[i].Home) && !slices.Contains(nodes, seat.Home) {
			nodes = append(nodes, seat.Home)
		}
	}
	return nodes
}

// issueGrant replaces only an earlier grant, so a repeat cannot undo a revocation.
func (fx effects) issueGrant(ctx context.Context, g contracts.Grant) error {
	key := wire.GrantKey(g.Scope, g.Ref, g.Agent, g.Fingerprint)
	grants := fx.buckets.grants.IfDamaged(perhapsRevoked)
	return unlessSuperseded(grants.Update(ctx, key, 0, 0, func(old *contracts.Grant) (*contracts.Grant, error) {
		if old != nil && !old.GrantedAt.Before(g.GrantedAt) {
			return nil, bus.ErrSuperseded
		}
		return &g, nil
	}))
}

// answers reports whether the orders go out anyway, as the answer to the input.
func answers(orders wire.Orders, in thread.Input) bool {
	report, ok := in.(thread.Report)
	return ok && report.Child == orders.Child && report.Node == orders.Node
}

// sendOrders needs no storage. A node that may have missed its orders asks for them.
func (fx effects) sendOrders(subject string, orders wire.Orders, from journal.State) error {
	stamp := stampOf(from)
	orders.Revision, orders.Seq, orders.At = stamp.Revision, stamp.Seq, stamp.At
	msg, err := bus.Message(subject, orders)
	if err != nil {
		return err
	}
	return fx.bus.Conn.PublishMsg(msg)
}

// unlessSuperseded accepts that another replica has got further.
func unlessSuperseded(err error) error {
	if errors.Is(err, bus.ErrSuperseded) {
		return nil
	}
	return err
}

// eraseAgain erases a deleted family again after a late report. A node that was given
// up stores its last checkpoint and outputs before it hears of that.
func (fx effects) eraseAgain(ctx context.Context, f *thread.Family, report thread.Report) error {
	if !f.Deleted || len(report.Items) == 0 {
		return nil
	}
	// An erasure that is under way may have looked too early.
	subject := wire.ErasureSubject(f.Ref)
	if err := fx.bus.Withdraw(ctx, contracts.StreamRuns, subject); err != nil {
		return err
	}
	return fx.bus.Issue(ctx, subject, f.Ref)
}

// perhapsRevoked stands in for a damaged grant, so that only a later decision replaces it.
func perhapsRevoked(written time.Time) contracts.Grant { return contracts.Grant{GrantedAt: written} }
