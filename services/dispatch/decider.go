package dispatch

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/api"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/dispatch/internal/observe"
)

// decider takes one input from its decision to its answer. It runs in the family's queue.
type decider struct {
	bus       *bus.Bus
	journal   *journal.Journal
	world     *world
	loss      *lossCheck
	lookups   lookups
	effects   effects
	telemetry observe.Observer
	tick      tickFunc
}

// decide reports whether a journal has the input's outcome. It is safe to repeat after any step.
func (d *decider) decide(
	ctx context.Context, e *envelope, m *memo, in thread.Input, unreadable *contracts.Refusal,
) (recorded bool, err error) {
	if in == nil {
		if err := replaceDamaged(ctx, d.bus, *e); err != nil {
			return false, err
		}
		return false, d.reject(ctx, *e, unreadable)
	}

	// 1. Make sure that the store has lost none of the family's commits.
	lost, err := d.loss.before(ctx, e.ref, m, in, e.distrusts())
	if err != nil {
		return false, err
	}
	e.again = e.again || lost

	// 2. Find out what the state machine cannot.
	if command, ok := in.(thread.Command); ok {
		// No journal has the refusals from before a thread existed. So since this command was read,
		// another replica may have refused it and then created the thread. Only the inbox can tell.
		command.Early = e.stored && !m.exists
		if in, err = d.lookups.complete(ctx, e.ref, command); err != nil {
			return false, err
		}
	}
	world, err := d.worldFor(ctx, e.ref, in)
	if err != nil {
		return false, err
	}

	// 3. Decide, and commit.
	result, err := d.journal.Submit(ctx, e.ref, in, world)
	// A request that has left no trace need not wait for room, as its sender can be told.
	if bus.IsStoreFull(err) && e.isRequest() && !e.again {
		api.Refuse(d.bus.Conn, e.replyTo, e.body, bus.StoreFull())
		return false, nil
	}
	if err != nil {
		return false, err
	}
	m.exists = result.Family.Exists()
	m.trail.note(result)
	d.count(*e, in, result)

	// 4. Issue the effects. A refusal that there was no room to record must write nothing,
	// or an inbox that has filled the store could not be emptied.
	recorded = result.Outcome != journal.Unrecorded
	answer := func() error { return d.answer(ctx, *e, in, result, unreadable != nil) }
	if recorded || lost {
		newWork, err := d.effects.issueAfter(ctx, m, in, result, world, e.distrusts())
		// A drain may have begun since the decision, and its ticks miss an item that was not yet stored.
		if newWork && d.world.drainsAny(result.Family.Nodes()) {
			d.tick(ctx, e.ref, wire.Sweep)
		}
		if err != nil {
			return false, effectsFailed{err, answer}
		}
	}

	// 5. Answer.
	return recorded, answer()
}

// worldFor reads the state before the heartbeats. A node registers before it claims, so it is
// never found missing for an environment that it has only just made.
func (d *decider) worldFor(ctx context.Context, ref contracts.Ref, in thread.Input) (thread.World, error) {
	if !thread.NeedsNodes(in) {
		return d.world.now(), nil
	}
	state, err := d.journal.Load(ctx, ref)
	if err != nil {
		return thread.World{}, err
	}
	return d.world.withNodes(ctx, state.Family.Nodes())
}

// count counts a command once, however often it is repeated.
func (d *decider) count(e envelope, in thread.Input, r journal.Result) {
	first := r.Outcome == journal.Decided || r.Outcome == journal.Unrecorded && !e.again
	if command, ok := in.(thread.Command); ok && first {
		d.telemetry.Command(e.ref, command, e.since, *r.Receipt)
	}
	d.telemetry.Commit(r)
}

// effectsFailed is the error for an input that is decided, and whose answer waits for its effects.
type effectsFailed struct {
	error
	answer func() error
}

func (e effectsFailed) Unwrap() error { return e.error }

// answer gives a command its receipt, a report its orders, and a verdict an empty reply.
func (d *decider) answer(ctx context.Context, e envelope, in thread.Input, r journal.Result, unreadable bool) error {
	switch in := in.(type) {
	case thread.Report:
		if err := d.effects.eraseAgain(ctx, r.Family, in); err != nil {
			return err
		}
		orders, to := r.Family.Orders(in.Child), wire.OrdersSubject(in.Node)
		orders.Token = in.Token
		if e.awaitsReply() {
			to = e.replyTo
		}
		return d.effects.sendOrders(to, orders, r.State)
	case thread.Command:
		// No journal has the refusal, or not the body that caused it.
		if !r.Family.Deleted && (!r.Family.Exists() || unreadable) {
			if err := d.deadLetter(ctx, e, r.Receipt.Detail); err != nil {
				return err
			}
		}
		return d.reply(e, *r.Receipt)
	default:
		if !e.awaitsReply() {
			return nil
		}
		return d.bus.Conn.Publish(e.replyTo, nil)
	}
}

func (d *decider) reply(e envelope, receipt contracts.Receipt) error {
	if !contracts.MayReply(e.ref.Project, e.replyTo) {
		return nil
	}
	body, err := contracts.EncodingOf(e.body).Marshal(receipt)
	if err != nil {
		return err
	}
	return d.bus.Conn.Publish(e.replyTo, body)
}

// reject turns an input down without a journal.
func (d *decider) reject(ctx context.Context, e envelope, no *contracts.Refusal) error {
	if e.id == "" { // It is this replica's own tick.
		return nil
	}
	deleted, err := d.deleted(ctx, e.ref)
	if err == nil && !deleted {
		err = d.deadLetter(ctx, e, no.Detail)
	}
	if err != nil {
		return err
	}
	// An empty reply ends the repeats of a service, and tells a node nothing.
	if e.source != wire.FromClient && e.awaitsReply() {
		return d.bus.Conn.Publish(e.replyTo, nil)
	}
	return d.reply(e, no.Receipt(cmp.Or(contracts.PeekID(e.body), e.id)))
}

// deadLetter keeps an input among the dead letters, with the reason, if there is room.
func (d *decider) deadLetter(ctx context.Context, e envelope, reason string) error {
	if d.world.now().Store.Fill >= thread.NearlyFull {
		return nil
	}
	subject := "belay.dead.unaddressed"
	if e.ref.Check() == nil {
		subject = deadSubject(e.ref)
	}
	header := nats.Header{contracts.HeaderSubject: {headerText(e.subject)}, contracts.HeaderReason: {headerText(reason)}}
	// Only a body that is too large anyway needs cutting to make room for these.
	body := e.body[:min(len(e.body), contracts.MaxBody+1)]
	_, err := d.bus.Publish(ctx, &nats.Msg{Subject: subject, Header: header, Data: body}, jetstream.WithMsgID(e.id))
	if bus.IsStoreFull(err) {
		return nil
	}
	return err
}

// deleted reports whether a family is known to be. Nothing would erase a later dead letter of it.
func (d *decider) deleted(ctx context.Context, ref contracts.Ref) (bool, error) {
	if no := ref.Check(); no != nil {
		return false, nil //nolint:nilerr // It names no thread.
	}
	state, err := d.journal.Load(ctx, ref)
	if bus.IsOutage(err) {
		return false, err
	}
	return err == nil && state.Family.Deleted, nil
}

func deadSubject(ref contracts.Ref) string { return "belay.dead." + ref.String() }

// headerText spells out what would end a header or drive a terminal.
func headerText(text string) string {
	var out strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
