package dispatch

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/bus"
	"github.com/belay-run/belay/pkg/journal"
	"github.com/belay-run/belay/pkg/retry"
	"github.com/belay-run/belay/pkg/thread"
	"github.com/belay-run/belay/pkg/wire"
)

const (
	// A replica works on so many inputs at a time, which NATS can answer well within
	// bus.Timeout. Those that read a whole journal or checkpoint are counted apart.
	quickSlots, slowSlots = 512, 32
	// mostFailures take about ten seconds, which outlasts a server that answers reads
	// without knowing that it has lost the lead.
	mostFailures = 15
)

type slots struct{ quick, slow *semaphore.Weighted }

func newSlots() slots {
	return slots{semaphore.NewWeighted(quickSlots), semaphore.NewWeighted(slowSlots)}
}

func (s slots) of(in thread.Input) *semaphore.Weighted {
	switch command, _ := in.(thread.Command); command.Verb {
	case contracts.VerbFork, contracts.VerbRewind, contracts.VerbRedact:
		return s.slow
	default:
		return s.quick
	}
}

// take sees a letter through, in its family's queue, and reports whether a journal has its
// outcome. It waits for NATS without end, since going on would break the family's order. Any
// other trouble soon ends in a refusal. It fails only when this replica ends, or with
// journal.ErrExists for a stored command that must be read from the inbox again.
func (d *dispatcher) take(ctx context.Context, l letter) (recorded bool, err error) {
	m, failures := new(memo), 0
	if l.misaddressed() == nil { // Otherwise this is not the queue of l.ref.
		m = d.memos.of(l.ref)
	}
	err = retry.Do(ctx, d.log, "decide "+l.subject, func() (err error) {
		recorded, err = d.attempt(ctx, &l, m)
		m.starved.Store(bus.IsStoreFull(err))
		if err == nil || ctx.Err() != nil {
			return err
		}
		if errors.Is(err, journal.ErrExists) {
			m.exists = true
			return retry.Permanent(err)
		}
		l.again, m.failedAt = true, time.Now()
		switch {
		case bus.IsOutage(err):
			return err
		case errors.Is(err, journal.ErrNewerFormat):
			d.fail(err)
			return retry.Permanent(err)
		case errors.Is(err, journal.ErrBroken):
			d.log.Error("a thread is broken", "subject", l.subject, "error", err)
			return d.reject(ctx, l, contracts.Refuse(contracts.CodeUnsupported, "%v", err))
		}
		if failures++; failures < mostFailures {
			return err
		}
		d.log.Error("an input was given up", "subject", l.subject, "error", err)
		return d.reject(ctx, l, contracts.Refuse(contracts.CodeBusy, "it could not be seen through (%s): send it again with the same id, which counts once",
			contracts.Abridge(err.Error(), contracts.MaxReason)))
	})
	if err != nil && l.refuse != nil {
		l.refuse(contracts.Refuse(contracts.CodeBusy, "this replica of dispatch is shutting down: send the command again with the same id"))
	}
	return recorded, err
}

func (d *dispatcher) attempt(ctx context.Context, l *letter, m *memo) (recorded bool, err error) {
	in, unreadable := l.decode()
	if !l.stored && followsInbox(in) && !d.overtaken(*l, m) {
		if err := d.inbox.catchUp(ctx, l.ref); err != nil {
			return false, err
		}
	}
	if d.overtaken(*l, m) {
		l.refuse(errOvertaken)
		if !l.again {
			return false, nil
		}
		// An earlier attempt may have committed it, and its sender need not ask again.
		*l = tickLetter(l.ref, wire.Reissue)
		return d.attempt(ctx, l, m)
	}
	slots := d.slots.of(in)
	if err := slots.Acquire(ctx, 1); err != nil {
		return false, err
	}
	defer slots.Release(1)
	return d.handle(ctx, *l, m, in, unreadable)
}

// followsInbox reports whether an input must let the family's stored input go first. A send
// must not pass the Stop that was stored before it. Nor must a tick, or a restarted node
// that asks for its orders, pass the last reports that the node left when it shut down.
// The other inputs are most, and no stored one could belong before them.
func followsInbox(in thread.Input) bool {
	switch in := in.(type) {
	case thread.Command, thread.Tick:
		return true
	case thread.Report:
		return onlyAsks(in)
	default:
		return false
	}
}

func onlyAsks(r thread.Report) bool { return r.Number == 0 && r.Claim == nil }

var errOvertaken = contracts.Refuse(contracts.CodeBusy,
	"this replica of dispatch was frozen or could not reach the store, and later commands may have overtaken this one: send it again with the same id")

// overtaken reports whether the sender of a request may have given up on this replica, and
// gone on with another. A Stop that was decided so late could hit a later run.
func (d *dispatcher) overtaken(l letter, m *memo) bool {
	if l.refuse == nil {
		return false
	}
	now := time.Now()
	// If NATS is in this process, it was frozen too, and nothing has overtaken anything.
	frozen := d.resident == nil && !d.awake.steadySince(l.since, now)
	return frozen || m.failedAt.After(l.since) && now.Sub(l.since) > bus.Timeout
}
