package dispatch

import (
	"context"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/api"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/dispatch/internal/queue"
)

// hearDirect takes a request that every replica has got: a report, a verdict, or what a peer
// passes on. Its sender repeats it until it is answered, so one that finds no room is dropped.
func (d *dispatcher) hearDirect(ctx context.Context, msg *nats.Msg) {
	ref, source, last, ok := splitDirect(msg.Subject)
	if !ok || !d.group.Has(ref) {
		return
	}
	if source == wire.FromSweep {
		var n notice
		if contracts.Unmarshal(msg.Data, &n) == nil {
			d.inbox.notify(ctx, ref, n)
		}
		return
	}
	l := directLetter(wire.InboxSubject(source, ref, last), msg)
	if source != wire.FromClient {
		_ = d.enqueue(ctx, l) // Its sender repeats it.
		return
	}
	// The peer is told at once that the command is in hand. The receipt goes to the client.
	if !l.awaitsReply() || !contracts.MayReply(ref.Project, msg.Reply) || d.frozeSince(l.since) {
		return
	}
	if no := d.enqueue(ctx, l); no != nil {
		api.Refuse(d.bus.Conn, l.replyTo, l.body, no)
	}
	_ = msg.Respond(nil) // Without it the peer sends a copy, which has the same id.
}

func splitDirect(subject string) (ref contracts.Ref, source wire.Source, last string, ok bool) {
	tokens := strings.Split(strings.TrimPrefix(subject, wire.DirectPrefix+"."), ".")
	if len(tokens) != 4 {
		return ref, "", "", false
	}
	ref = contracts.Ref{Project: tokens[1], Thread: tokens[2]}
	return ref, wire.Source(tokens[0]), tokens[3], ref.Check() == nil
}

// enqueue puts a letter in its family's queue, or returns why not.
func (d *dispatcher) enqueue(ctx context.Context, l letter) *contracts.Refusal {
	// A command would wait without a word until there is room in the store.
	if l.isRequest() && d.memos.starved(l.ref) {
		return bus.StoreFull()
	}
	// A report's repeat takes the place of the original, whose sender may have stopped listening.
	job := queue.Job{Key: l.id, Replaces: !l.isRequest(), Kind: l.subject, Bytes: len(l.body)}
	job.Run = func() { _, _ = d.take(ctx, l) } // It fails only when this replica ends.
	if l.isRequest() {
		job.Added = func() { l.ahead = d.lookAhead(ctx, l.ref) }
	}
	if !d.queues.Add(l.ref, job) {
		return errNoRoom
	}
	return nil
}

// tick has a family looked at again, if it is this replica's. Every replica finds the same
// reasons for a tick, so the one that has the family needs no word from the others.
func (d *dispatcher) tick(ctx context.Context, ref contracts.Ref, why string) {
	if ref.Check() != nil || !d.group.Has(ref) {
		return
	}
	l := tickLetter(ref, why)
	d.queues.Add(ref, queue.Job{
		Key:   why,
		Added: func() { l.ahead = d.lookAhead(ctx, ref) },
		Run:   func() { _, _ = d.take(ctx, l) }, // It fails only when this replica ends.
	})
}
