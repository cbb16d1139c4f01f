package dispatch

import (
	"context"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/api"
	"github.com/belay-run/belay/pkg/bus"
	"github.com/belay-run/belay/pkg/wire"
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
	if source == wire.FromClient {
		if !l.awaitsReply() {
			return
		}
		l.refuse = func(no *contracts.Refusal) { api.Refuse(d.bus.Conn, l.replyTo, l.body, no) }
	}
	if !d.enqueue(ctx, l) && l.refuse != nil {
		l.refuse(errNoRoom)
	}
}

func splitDirect(subject string) (ref contracts.Ref, source wire.Source, last string, ok bool) {
	tokens := strings.Split(strings.TrimPrefix(subject, wire.DirectPrefix+"."), ".")
	if len(tokens) != 4 {
		return ref, "", "", false
	}
	ref = contracts.Ref{Project: tokens[1], Thread: tokens[2]}
	return ref, wire.Source(tokens[0]), tokens[3], ref.Check() == nil
}

var errNoRoom = contracts.Refuse(contracts.CodeBusy, "too many commands like this one wait already: send it again when dispatch has caught up")

// enqueue returns false if the family's queue had no room. A repeat takes the place of its original.
func (d *dispatcher) enqueue(ctx context.Context, l letter) bool {
	// A command would wait without a word until there is room in the store.
	if l.refuse != nil && d.memos.starved(l.ref) {
		l.refuse(bus.StoreFull())
		return true
	}
	return d.queues.Add(l.ref, queue.Job{Key: l.id, Kind: l.subject, Bytes: len(l.body), Run: func() {
		_, _ = d.take(ctx, l) // It fails only when this replica ends.
	}})
}

// tick has a family looked at again, if it is this replica's. Every replica finds the same
// reasons for a tick, so the one that has the family needs no word from the others.
func (d *dispatcher) tick(ctx context.Context, ref contracts.Ref, why string) {
	if ref.Check() == nil && d.group.Has(ref) {
		d.queues.Add(ref, queue.Job{Key: why, Run: func() {
			_, _ = d.take(ctx, tickLetter(ref, why)) // It fails only when this replica ends.
		}})
	}
}
