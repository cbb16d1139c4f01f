package dispatch

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/bus"
	"github.com/belay-run/belay/pkg/journal"
	"github.com/belay-run/belay/pkg/thread"
	"github.com/belay-run/belay/pkg/wire"
)

// issue makes the world match a family's committed state. It trusts that the
// effects of the state before are in place, unless all is set.
func (d *dispatcher) issue(ctx context.Context, in thread.Input, r journal.Result, all bool) error {
	var had thread.Effects
	if !all {
		had = r.Before.Effects()
	}
	want, revision := r.Family.Effects(), stampOf(r.State).Revision

	// A grant is in place before the agent hears the answer, and can ask again.
	for _, grant := range want.Grants {
		if !slices.Contains(had.Grants, grant) {
			if err := d.issueGrant(ctx, grant); err != nil {
				return err
			}
		}
	}
	for _, node := range left(had, want) {
		var err error
		if had.Work, err = d.withdraw(ctx, r.Family, node, had.Work, want.Work); err != nil {
			return err
		}
	}
	for _, work := range want.Work {
		if !slices.Contains(had.Work, work) {
			work.Revision = revision
			// A warm environment need not wait for the item to be stored before it claims the run.
			if orders := r.Family.Orders(work.Child); work.Run != "" && orders.Node != "" && !answers(orders, in) {
				if err := d.sendOrders(orders.Node, orders, r.State); err != nil {
					return err
				}
			}
			if err := d.bus.Issue(ctx, work.Subject(), work); err != nil {
				return err
			}
			// The drain may have begun since the decision, and its ticks have missed this item.
			if !all && work.Run != "" && slices.Contains(d.fleet.drained().Nodes, work.Node) {
				if err := d.sendTick(ctx, work.Ref); err != nil {
					return err
				}
			}
		}
	}
	// The sweep ticks every family that has an environment on a drained node.
	if all {
		if err := d.handBack(ctx, want.Seats, revision); err != nil {
			return err
		}
	}
	if ref := r.Family.Ref; want.Erase && !had.Erase {
		if err := d.bus.Issue(ctx, wire.ErasureSubject(ref), ref); err != nil {
			return err
		}
	}
	if ref := r.Family.Ref; want.Redact != "" && want.Redact != had.Redact {
		if err := d.bus.Issue(ctx, wire.RedactionSubject(ref, want.Redact), ref); err != nil {
			return err
		}
	}
	for _, s := range want.Screenings {
		if !slices.ContainsFunc(had.Screenings, func(old wire.Screening) bool { return old.Request.ID == s.Request.ID }) {
			if err := d.bus.Issue(ctx, s.Subject(), s); err != nil {
				return err
			}
		}
	}
	for i, seat := range want.Seats {
		if seat.Unused {
			continue
		}
		var old thread.SeatEffects
		if i < len(had.Seats) {
			old = had.Seats[i]
		}
		if err := d.issueSeat(ctx, r, old, seat, all); err != nil {
			return err
		}
		if orders := seat.Orders; orders.Node != "" && orders.AddsTo(old.Orders) && !answers(orders, in) {
			if err := d.sendOrders(orders.Node, orders, r.State); err != nil {
				return err
			}
		}
	}
	if !all && had.Watch.Equal(want.Watch) {
		return nil
	}
	watch := &want.Watch
	if watch.Equal(thread.Watch{}) {
		watch = nil
	}
	return unlessSuperseded(d.watches.Set(ctx, r.Family.Ref.String(), revision, watch))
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

func (d *dispatcher) issueSeat(ctx context.Context, r journal.Result, had, want thread.SeatEffects, all bool) error {
	key := want.Orders.Key()
	if all || !reflect.DeepEqual(had.Marker, want.Marker) {
		if err := unlessSuperseded(d.stops.Set(ctx, key, stampOf(r.State).Revision, want.Marker)); err != nil {
			return err
		}
	}
	// A node removes its own lease, unless an operator has spoken for it.
	if want.Orders.Epoch == 0 && (all || had.Orders.Epoch != 0) {
		return unlessSuperseded(d.leases.Set(ctx, key, r.Family.Epochs, nil))
	}
	return nil
}

// answers reports whether the orders go out anyway, as the answer to the input.
func answers(orders wire.Orders, in thread.Input) bool {
	report, ok := in.(thread.Report)
	return ok && report.Child == orders.Child && report.Node == orders.Node
}

// sendOrders needs no storage. A node that may have missed its orders asks for them.
func (d *dispatcher) sendOrders(node string, orders wire.Orders, from journal.State) error {
	stamp := stampOf(from)
	orders.Revision, orders.Seq, orders.At = stamp.Revision, stamp.Seq, stamp.At
	msg, err := bus.Message(wire.OrdersSubject(node), orders)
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
