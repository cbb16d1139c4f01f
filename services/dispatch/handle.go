package dispatch

import (
	"context"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/thread"
)

// handle takes a letter from its body to its answer. It is safe to repeat after any step.
func (d *dispatcher) handle(ctx context.Context, l letter) error {
	in, unreadable := l.decode()
	if in == nil {
		if err := replaceDamaged(ctx, d.bus, l); err != nil {
			return err
		}
		return d.reject(ctx, l, unreadable)
	}
	reissue, err := d.loss.before(ctx, l.ref, in, l.again)
	if err != nil {
		return err
	}
	if in, err = d.inform(ctx, l.ref, in); err != nil {
		return err
	}
	store := d.store.Usage()
	result, err := d.journal.Submit(ctx, l.ref, ration(in, store))
	if err != nil {
		return err
	}
	d.loss.note(result)
	// A repeat of a command only finds its receipt, unless none was recorded.
	if command, ok := in.(thread.Command); ok && (result.Decided || result.Unrecorded && !l.again) {
		d.observer.Command(l.ref, command, l.storedAt, *result.Receipt)
	}
	d.observer.Commit(result)
	// A refusal that there was no room to record must write nothing, or an inbox that has
	// filled the store could not be emptied.
	if !result.Unrecorded || reissue {
		if err := d.issueAfter(ctx, in, result, l.again || reissue); err != nil {
			return err
		}
	}
	// Its id may yet get another receipt, so the sender must not be given a reason that sounds final.
	if result.Unrecorded && result.Family.Exists() && unreadable == nil {
		return d.reply(l, store.Refusal().Receipt(result.Receipt.ID))
	}
	if report, ok := in.(thread.Report); ok {
		if err := d.eraseAfter(ctx, result.Family, report); err != nil {
			return err
		}
		orders := result.Family.Orders(report.Child)
		orders.Token = report.Token
		return d.sendOrders(report.Node, orders, result.State)
	}
	if result.Receipt == nil {
		return nil
	}
	// No journal has the refusal, or not the body that caused it.
	if !result.Family.Deleted && (!result.Family.Exists() || unreadable != nil) {
		if err := d.bury(ctx, l, result.Receipt.Detail); err != nil {
			return err
		}
	}
	return d.reply(l, *result.Receipt)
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
	deleted, err := d.deleted(ctx, l.ref)
	if err == nil && !deleted {
		err = d.bury(ctx, l, no.Detail)
	}
	if err != nil {
		return err
	}
	id := contracts.PeekID(l.body)
	if id == "" {
		id = l.id
	}
	return d.reply(l, no.Receipt(id))
}
