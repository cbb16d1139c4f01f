package dispatch

import (
	"context"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/wire"
)

// Work items, screenings and watches follow from the journal, so one that is damaged is
// made again. Until then, a run, a request or a deadline would wait for ever.

// dueAtOnce stands in for a damaged watch. The tick that it causes writes the right one.
func dueAtOnce(written time.Time) thread.Watch { return thread.Watch{At: written} }

// perhapsRevoked stands in for a damaged grant, so that only a later decision replaces it.
func perhapsRevoked(written time.Time) contracts.Grant { return contracts.Grant{GrantedAt: written} }

// unknownLife is the incarnation of a node that may be alive, or not.
const unknownLife = "?"

// perhapsAlive stands in for a damaged heartbeat. The node's agents may live for its time
// to live, and a node that lives has replaced the value long before that.
func perhapsAlive(ttl time.Duration) func(written time.Time) contracts.Node {
	return func(written time.Time) contracts.Node {
		if time.Since(written) < ttl {
			return contracts.Node{Incarnation: unknownLife}
		}
		return contracts.Node{}
	}
}

// replaceDamaged takes a letter that has no input: a complaint of an item, or a verdict that cannot be
// read. Clients and nodes repeat what gets no answer, but approval does not.
func replaceDamaged(ctx context.Context, b *bus.Bus, l letter) error {
	source, last := l.sender()
	var err error
	switch {
	case l.ref.Check() != nil:
		return nil //nolint:nilerr // It names no thread, so there is nothing to mend.
	case source == wire.FromNode && l.damaged != "":
		err = dropDamagedWork(ctx, b, l.ref)
	case source == wire.FromApproval && contracts.CheckName("request", last) == nil:
		screening := wire.Screening{Project: l.ref.Project, Request: contracts.Request{Thread: l.ref.Thread, Ask: contracts.Ask{ID: last}}}
		err = b.Withdraw(ctx, contracts.StreamRequests, screening.Subject())
	default:
		return nil
	}
	if err != nil {
		return err
	}
	return b.Issue(ctx, wire.InboxSubject(wire.FromSweep, l.ref, wire.Reissue), struct{}{})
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
