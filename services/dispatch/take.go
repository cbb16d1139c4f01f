package dispatch

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/api"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
)

const (
	// A replica works on so many inputs at a time, which NATS can answer well within times.Exchange.
	quickSlots = 512
	// slowSlots are for each verb that reads a whole journal or checkpoint.
	slowSlots = 32
	// mostFailures take about ten seconds, which outlasts a server that answers reads
	// without knowing that it has lost the lead.
	mostFailures = 15
	// reissueAfter is when a family is looked at again whose input was given up.
	reissueAfter = time.Minute
)

type slots struct {
	quick *semaphore.Weighted
	slow  map[contracts.Verb]*semaphore.Weighted
}

func newSlots() slots {
	s := slots{semaphore.NewWeighted(quickSlots), map[contracts.Verb]*semaphore.Weighted{}}
	for _, verb := range []contracts.Verb{contracts.VerbFork, contracts.VerbRewind, contracts.VerbRedact} {
		s.slow[verb] = semaphore.NewWeighted(slowSlots)
	}
	return s
}

func (s slots) of(in thread.Input) *semaphore.Weighted {
	command, _ := in.(thread.Command)
	return cmp.Or(s.slow[command.Verb], s.quick)
}

// take sees a letter through, in its family's queue, and reports whether a journal has its
// outcome. It waits for NATS without end, since going on would break the family's order. Any
// other trouble soon ends in a refusal. It fails only when this replica ends, or with
// journal.ErrExists for a stored command that must be read from the inbox again.
func (d *dispatcher) take(ctx context.Context, l letter) (recorded bool, err error) {
	if ctx.Err() != nil {
		d.refuse(l, errShuttingDown)
		return false, ctx.Err()
	}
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
		m.failedAt = time.Now()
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
		failures++
		if failures < mostFailures {
			return err
		}
		return d.giveUp(ctx, l, err)
	})
	return recorded, err
}

// giveUp refuses an input, unless it is committed and only its effects have failed.
func (d *dispatcher) giveUp(ctx context.Context, l letter, cause error) error {
	d.log.Error("an input was given up", "subject", l.subject, "error", cause)
	time.AfterFunc(reissueAfter, func() { d.tick(ctx, l.ref, wire.Reissue) })
	if failed, ok := errors.AsType[effectsFailed](cause); ok {
		return failed.answer()
	}
	return d.reject(ctx, l, contracts.Refuse(contracts.CodeBusy, "it could not be decided (%s): send it again with this id",
		contracts.Abridge(cause.Error(), contracts.MaxReason)))
}

func (d *dispatcher) attempt(ctx context.Context, l *letter, m *memo) (recorded bool, err error) {
	in, unreadable := l.decode()
	if !d.overtaken(*l, m) {
		if err := d.followInbox(ctx, l, in); err != nil {
			return false, err
		}
	}
	if d.overtaken(*l, m) {
		if !l.again {
			d.refuse(*l, errOvertaken)
			return false, nil
		}
		// An earlier attempt may have committed it. So a refusal could be false, and the
		// effects must be issued even if the sender never asks again.
		*l = tickLetter(l.ref, wire.Reissue)
		return d.attempt(ctx, l, m)
	}
	slots := d.slots.of(in)
	if err := slots.Acquire(ctx, 1); err != nil {
		return false, err
	}
	defer slots.Release(1)
	recorded, err = d.handle(ctx, *l, m, in, unreadable)
	l.again = l.again || err != nil
	return recorded, err
}

// lookAhead finds out what a family has stored as a command or a tick arrives. That input
// goes first: a send must not pass the Stop that was stored before it, nor a tick the last
// reports of a node that has shut down. What is stored later must wait its turn.
func (d *dispatcher) lookAhead(ctx context.Context, ref contracts.Ref) func() (position, error) {
	look := sync.OnceValues(func() (position, error) {
		if err := d.slots.quick.Acquire(ctx, 1); err != nil {
			return position{}, err
		}
		defer d.slots.quick.Release(1)
		return d.inbox.end(ctx, ref, anySource)
	})
	go look() //nolint:errcheck // The input's turn gets the outcome.
	return look
}

// followInbox decides the stored input that belongs before a request. No stored input
// belongs before a verdict or a running environment's report, which are most of them.
func (d *dispatcher) followInbox(ctx context.Context, l *letter, in thread.Input) (err error) {
	var end position
	switch report, isReport := in.(thread.Report); {
	case l.ahead != nil:
		end, err = l.ahead()
		if err != nil {
			l.ahead = func() (position, error) { return d.inbox.end(ctx, l.ref, anySource) }
		}
	// A node that has restarted asks for its orders, and must not pass the reports that it left.
	case !l.stored && isReport && onlyAsks(report):
		end, err = d.inbox.end(ctx, l.ref, wire.FromNode)
	}
	if err != nil {
		return err
	}
	return d.inbox.catchUp(ctx, l.ref, end)
}

func onlyAsks(r thread.Report) bool { return r.Number == 0 && r.Claim == nil }

// These are for a request that has not been tried, and so has changed nothing.
var (
	errOvertaken = contracts.Refuse(contracts.CodeBusy,
		"this replica of dispatch was frozen or could not reach the store, and later commands may have overtaken this one: send it again")
	errShuttingDown = contracts.Refuse(contracts.CodeBusy, "this replica of dispatch is shutting down: send the command again")
	errNoRoom       = contracts.Refuse(contracts.CodeBusy, "too many commands like this one wait already: send it again when dispatch has caught up")
)

// refuse is silent about a command that was passed on, as another replica may have decided a copy.
func (d *dispatcher) refuse(l letter, no *contracts.Refusal) {
	if l.isRequest() && !l.passed {
		api.Refuse(d.bus.Conn, l.replyTo, l.body, no)
	}
}

// overtaken reports whether the sender of a request may have given up on this replica, and
// gone on with another. A Stop that was decided so late could hit a later run.
func (d *dispatcher) overtaken(l letter, m *memo) bool {
	if !l.isRequest() {
		return false
	}
	return d.frozeSince(l.since) || m.failedAt.After(l.since) && time.Since(l.since) > times.Exchange
}

// frozeSince reports whether this replica has stood still since a time, while others went on.
// If NATS is in this process, it stood still too, and nothing has overtaken anything.
func (d *dispatcher) frozeSince(since time.Time) bool {
	return d.resident == nil && !d.awake.steadySince(since, time.Now())
}
