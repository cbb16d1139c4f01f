package dispatch

import (
	"context"
	"errors"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/api"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/wire"
)

// handle takes an input from its decision to its answer, and reports whether a journal has
// its outcome. It is safe to repeat after any step.
func (d *dispatcher) handle(ctx context.Context, l letter, m *memo, in thread.Input, unreadable *contracts.Refusal) (recorded bool, err error) {
	if in == nil {
		if err := replaceDamaged(ctx, d.bus, l); err != nil {
			return false, err
		}
		return false, d.reject(ctx, l, unreadable)
	}
	lost, err := d.loss.before(ctx, l.ref, m, in, l.distrusts())
	if err != nil {
		return false, err
	}
	if in, err = d.inform(ctx, l.ref, in); err != nil {
		return false, err
	}
	// No journal has the refusals from before a thread existed. So since this command was read,
	// another replica may have refused it and then created the thread. Only the inbox can tell.
	if command, ok := in.(thread.Command); ok {
		command.Early = l.stored && !m.exists
		in = command
	}
	store := d.store.Usage()
	result, err := d.journal.Submit(ctx, l.ref, ration(in, store))
	if errors.Is(err, journal.ErrExists) && (lost || l.again) {
		d.tick(ctx, l.ref, wire.Reissue) // The next reading starts afresh, and would not know.
	}
	// A request that has left no trace need not wait for room, as its sender can be told.
	if bus.IsStoreFull(err) && l.isRequest() && !l.again && !lost {
		api.Refuse(d.bus.Conn, l.replyTo, l.body, bus.StoreFull())
		return false, nil
	}
	if err != nil {
		return false, err
	}
	m.exists = result.Family.Exists()
	m.trail.note(result)
	// A repeat of a command only finds its receipt, unless none was recorded.
	if command, ok := in.(thread.Command); ok && (result.Decided || result.Unrecorded && !l.again) {
		d.observer.Command(l.ref, command, l.since, *result.Receipt)
	}
	d.observer.Commit(result)
	// A refusal that there was no room to record must write nothing, or an inbox that has
	// filled the store could not be emptied.
	if !result.Unrecorded || lost {
		if err := d.issueAfter(ctx, m, in, result, l.distrusts() || lost); err != nil {
			return false, effectsFailed{err, func() error { return d.answer(ctx, l, in, result, unreadable != nil) }}
		}
	}
	// Its id may yet get another receipt, so the sender must not be given a reason that sounds final.
	if result.Unrecorded && result.Family.Exists() && unreadable == nil {
		return false, d.reply(l, store.Refusal().Receipt(result.Receipt.ID))
	}
	return !result.Unrecorded, d.answer(ctx, l, in, result, unreadable != nil)
}

// effectsFailed is the error for an input that is decided, and whose answer waits for its effects.
type effectsFailed struct {
	error
	answer func() error
}

func (e effectsFailed) Unwrap() error { return e.error }

// answer gives a command its receipt, a report its orders, and a verdict an empty reply.
func (d *dispatcher) answer(ctx context.Context, l letter, in thread.Input, r journal.Result, unreadable bool) error {
	switch in := in.(type) {
	case thread.Report:
		if err := d.eraseAfter(ctx, r.Family, in); err != nil {
			return err
		}
		orders, to := r.Family.Orders(in.Child), wire.OrdersSubject(in.Node)
		orders.Token = in.Token
		if l.awaitsReply() {
			to = l.replyTo
		}
		return d.sendOrders(to, orders, r.State)
	case thread.Command:
		// No journal has the refusal, or not the body that caused it.
		if !r.Family.Deleted && (!r.Family.Exists() || unreadable) {
			if err := d.bury(ctx, l, r.Receipt.Detail); err != nil {
				return err
			}
		}
		return d.reply(l, *r.Receipt)
	default:
		if !l.awaitsReply() {
			return nil
		}
		return d.bus.Conn.Publish(l.replyTo, nil)
	}
}

func (d *dispatcher) reply(l letter, receipt contracts.Receipt) error {
	if !contracts.MayReply(l.ref.Project, l.replyTo) {
		return nil
	}
	body, err := contracts.EncodingOf(l.body).Marshal(receipt)
	if err != nil {
		return err
	}
	return d.bus.Conn.Publish(l.replyTo, body)
}

// reject turns a letter down without a journal.
func (d *dispatcher) reject(ctx context.Context, l letter, no *contracts.Refusal) error {
	if l.id == "" { // It is this replica's own tick.
		return nil
	}
	deleted, err := d.deleted(ctx, l.ref)
	if err == nil && !deleted {
		err = d.bury(ctx, l, no.Detail)
	}
	if err != nil {
		return err
	}
	// An empty reply ends the repeats of a service, and tells a node nothing.
	if source, _ := l.sender(); source != wire.FromClient && l.awaitsReply() {
		return d.bus.Conn.Publish(l.replyTo, nil)
	}
	id := contracts.PeekID(l.body)
	if id == "" {
		id = l.id
	}
	return d.reply(l, no.Receipt(id))
}
