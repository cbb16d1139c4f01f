package dispatch

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/wire"
)

// issueAfter issues the effects that an input has added, or all of them where some may be missing.
func (d *dispatcher) issueAfter(ctx context.Context, m *memo, in thread.Input, r journal.Result, distrust bool) error {
	had := r.Before.Effects()
	complete := m.issued == r.Before.Stamp(r.Since)
	all := distrust || mayLackEffects(in, r, had, complete)
	m.issued = wire.Stamp{}
	if err := d.issue(ctx, in, r, had, all); err != nil {
		return err
	}
	// A family that was at rest lacks no effect. What it has too many of, the survey removes.
	if all || complete || r.Before != r.Family {
		m.issued = stampOf(r.State)
	}
	return nil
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

// issue makes the world match a family's committed state. It trusts that the
// effects of the state before are in place, unless all is set.
func (d *dispatcher) issue(ctx context.Context, in thread.Input, r journal.Result, had thread.Effects, all bool) (err error) {
	want := r.Family.Effects()
	for _, node := range left(had, want) {
		if had.Work, err = d.withdraw(ctx, r.Family, node, had.Work, want.Work); err != nil {
			return err
		}
	}
	// A drain may have begun since the decision, and its ticks miss an item that is not yet stored.
	if slices.ContainsFunc(want.Work, func(w wire.Work) bool { return w.Run != "" && w.Node != "" && !slices.Contains(had.Work, w) }) {
		defer d.tickIfDrained(ctx, r.Family)
	}
	if all {
		had = thread.Effects{}
	}
	// A grant is in place before the agent hears the answer, and can ask again.
	for _, grant := range want.Grants {
		if !slices.Contains(had.Grants, grant) {
			if err := d.issueGrant(ctx, grant); err != nil {
				return err
			}
		}
	}
	// Orders wait for no other write.
	for i, seat := range want.Seats {
		if orders := seat.Orders; orders.Node != "" && orders.AddsTo(seatAt(had, i).Orders) && !answers(orders, in) {
			if err := d.sendOrders(wire.OrdersSubject(orders.Node), orders, r.State); err != nil {
				return err
			}
		}
	}
	// The rest are in several streams, each of which syncs by itself.
	var writes errgroup.Group
	writes.SetLimit(parallelWrites)
	d.issueItems(ctx, &writes, r, had, want)
	for i, seat := range want.Seats {
		if !seat.Unused {
			d.issueSeat(ctx, &writes, r, seatAt(had, i), seat, all)
		}
	}
	if all || !had.Watch.Equal(want.Watch) {
		writes.Go(func() error { return d.issueWatch(ctx, r.State, want.Watch) })
	}
	if err := writes.Wait(); err != nil {
		return err
	}
	// The sweep ticks every family that has an environment on a drained node.
	if all {
		return d.handBack(ctx, want.Seats, stampOf(r.State).Revision)
	}
	return nil
}

func (d *dispatcher) tickIfDrained(ctx context.Context, f *thread.Family) {
	drained := d.fleet.drained().Nodes
	if slices.ContainsFunc(f.Nodes(), func(node string) bool { return slices.Contains(drained, node) }) {
		d.tick(ctx, f.Ref, wire.Sweep)
	}
}

const parallelWrites = 8

func seatAt(fx thread.Effects, i int) thread.SeatEffects {
	if i < len(fx.Seats) {
		return fx.Seats[i]
	}
	return thread.SeatEffects{}
}

// issueItems stores what the work queues lack.
func (d *dispatcher) issueItems(ctx context.Context, writes *errgroup.Group, r journal.Result, had, want thread.Effects) {
	put := func(subject string, item any) { writes.Go(func() error { return d.bus.Issue(ctx, subject, item) }) }
	for _, work := range want.Work {
		if !slices.Contains(had.Work, work) {
			work.Revision = stampOf(r.State).Revision
			put(work.Subject(), work)
		}
	}
	for _, s := range want.Screenings {
		if !slices.ContainsFunc(had.Screenings, func(old wire.Screening) bool { return old.Request.ID == s.Request.ID }) {
			put(s.Subject(), s)
		}
	}
	ref := r.Family.Ref
	if want.Erase && !had.Erase {
		put(wire.ErasureSubject(ref), ref)
	}
	if want.Redact != "" && want.Redact != had.Redact {
		put(wire.RedactionSubject(ref, want.Redact), ref)
	}
}

func (d *dispatcher) issueWatch(ctx context.Context, state journal.State, watch thread.Watch) error {
	value := &watch
	if watch.Equal(thread.Watch{}) {
		value = nil
	}
	return unlessSuperseded(d.watches.Set(ctx, state.Family.Ref.String(), stampOf(state).Revision, value))
}

// withdraw takes items back from a node that a thread has left, and that may never come
// back for them. If this is missed, they only take up room. It returns those of had that
// are still in place.
func (d *dispatcher) withdraw(ctx context.Context, f *thread.Family, node string, had, want []wire.Work) ([]wire.Work, error) {
	if !slices.Contains(f.Nodes(), node) {
		return nil, d.bus.Withdraw(ctx, contracts.StreamRuns, wire.NodeWork(node)+"."+f.Ref.String()+".*")
	}
	// A family's folders leave one by one, each after its save. To issue all of its
	// items again each time would take the square of their number.
	for _, work := range had {
		if work.Node == node && !slices.Contains(want, work) {
			if err := d.bus.Withdraw(ctx, contracts.StreamRuns, work.Subject()); err != nil {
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
func (d *dispatcher) issueGrant(ctx context.Context, g contracts.Grant) error {
	key := wire.GrantKey(g.Scope, g.Ref, g.Agent, g.Fingerprint)
	return unlessSuperseded(d.grants.IfDamaged(perhapsRevoked).Update(ctx, key, 0, 0, func(old *contracts.Grant) (*contracts.Grant, error) {
		if old != nil && !old.GrantedAt.Before(g.GrantedAt) {
			return nil, bus.ErrSuperseded
		}
		return &g, nil
	}))
}

func (d *dispatcher) issueSeat(ctx context.Context, writes *errgroup.Group, r journal.Result, had, want thread.SeatEffects, all bool) {
	key := want.Orders.Key()
	if all || !reflect.DeepEqual(had.Marker, want.Marker) {
		writes.Go(func() error { return unlessSuperseded(d.stops.Set(ctx, key, stampOf(r.State).Revision, want.Marker)) })
	}
	// A node removes its own lease, unless an operator has spoken for it.
	if want.Orders.Epoch == 0 && (all || had.Orders.Epoch != 0) {
		writes.Go(func() error { return unlessSuperseded(d.leases.Set(ctx, key, r.Family.Epochs, nil)) })
	}
}

// answers reports whether the orders go out anyway, as the answer to the input.
func answers(orders wire.Orders, in thread.Input) bool {
	report, ok := in.(thread.Report)
	return ok && report.Child == orders.Child && report.Node == orders.Node
}

// sendOrders needs no storage. A node that may have missed its orders asks for them.
func (d *dispatcher) sendOrders(subject string, orders wire.Orders, from journal.State) error {
	stamp := stampOf(from)
	orders.Revision, orders.Seq, orders.At = stamp.Revision, stamp.Seq, stamp.At
	msg, err := bus.Message(subject, orders)
	if err != nil {
		return err
	}
	return d.bus.Conn.PublishMsg(msg)
}

// unlessSuperseded accepts that another replica has got further.
func unlessSuperseded(err error) error {
	if errors.Is(err, bus.ErrSuperseded) {
		return nil
	}
	return err
}
