package dispatch

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/nats-io/nats.go"
	"golang.org/x/sync/semaphore"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/api"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/dispatch/internal/queue"
	"github.com/belay-run/belay/services/dispatch/internal/replicas"
)

// intake brings input to the queue of its family, and sees it through from there: it decides
// when an input is tried again, and when it is refused.
type intake struct {
	bus     *bus.Bus
	log     *slog.Logger
	group   *replicas.Group
	clock   *clock
	decider *decider
	inbox   *inbox
	// queues has the input of this replica's families, and passing the commands for those of its peers.
	queues, passing queue.Set
	memos           memos
	slots           slots
	failure         chan error
}

func newIntake(b *bus.Bus, log *slog.Logger, group *replicas.Group, c *clock, d *decider) *intake {
	in := &intake{
		bus: b, log: log, group: group, clock: c, decider: d,
		memos: newMemos(), slots: newSlots(), failure: make(chan error, 1),
	}
	in.inbox = &inbox{
		bus: b, log: log, group: group, queues: &in.queues, memos: in.memos, take: in.take,
		latest: map[contracts.Ref]uint64{},
	}
	d.tick = in.tick
	return in
}

// close returns when the queues are empty.
func (in *intake) close() {
	in.passing.Close()
	in.queues.Close()
}

// fail ends this replica.
func (in *intake) fail(err error) {
	select {
	case in.failure <- err:
	default:
	}
}

func (in *intake) awaitFailure(ctx context.Context) error {
	select {
	case err := <-in.failure:
		return err
	case <-ctx.Done():
		return nil
	}
}

// accept gives a command on belay.api to the replica that has its family. It never waits.
func (in *intake) accept(ctx context.Context, c api.Call) error {
	if no := contracts.CheckSize(c.Body); no != nil {
		return no
	}
	e := newEnvelope(contracts.CommandSubject(c.Ref, c.Verb), nil, c.Body)
	e.id, e.replyTo, e.traceparent = newID(), c.Reply, c.Traceparent
	switch {
	case in.clock.frozeSince(e.since):
		return errOvertaken
	case !in.group.Has(c.Ref):
		return in.passOn(ctx, c, e)
	}
	if no := in.enqueue(ctx, e); no != nil {
		return no
	}
	return nil
}

// passOn repeats a command until the replica that has its family takes it, which after a
// failover may be this one. So it waits in a queue that is not the family's own.
func (in *intake) passOn(ctx context.Context, c api.Call, e envelope) error {
	header := nats.Header{headerID: {e.id}, contracts.HeaderReplyTo: {c.Reply}}
	if c.Traceparent != "" {
		header.Set(contracts.HeaderTraceparent, c.Traceparent)
	}
	relay := func() {
		if ctx.Err() != nil {
			in.refuse(e, errShuttingDown)
			return
		}
		if in.clock.frozeSince(e.since) || time.Since(e.since) > times.Exchange {
			in.refuse(e, errOvertaken)
			return
		}
		// If no replica says so, one may have taken it all the same. A refusal could then be false.
		subject := wire.DirectSubject(wire.FromClient, c.Ref, string(c.Verb))
		_, _ = in.bus.Insist(ctx, &nats.Msg{Subject: subject, Header: header, Data: c.Body})
	}
	if !in.passing.Add(c.Ref, queue.Job{Kind: e.subject, Bytes: len(c.Body), Run: relay}) {
		return errNoRoom
	}
	return nil
}

// hearDirect listens for the requests that every replica gets: reports, verdicts, and what a
// peer passes on. Their senders repeat them until they are answered, so one that finds no
// room is dropped.
func (in *intake) hearDirect(ctx context.Context) error {
	sub, err := in.bus.Conn.Subscribe(wire.DirectPrefix+".>", func(msg *nats.Msg) {
		if e := directEnvelope(msg); e.misaddressed == nil && in.group.Has(e.ref) {
			in.takeDirect(ctx, e, msg)
		}
	})
	context.AfterFunc(ctx, func() { _ = sub.Unsubscribe() }) // That fails only if the connection is gone.
	return err
}

func (in *intake) takeDirect(ctx context.Context, e envelope, msg *nats.Msg) {
	e.open(msg)
	switch e.source {
	case wire.FromSweep:
		var n notice
		if contracts.Unmarshal(msg.Data, &n) == nil {
			in.inbox.notify(ctx, e.ref, n)
		}
	case wire.FromClient:
		if !e.awaitsReply() || !contracts.MayReply(e.ref.Project, msg.Reply) || in.clock.frozeSince(e.since) {
			return
		}
		if no := in.enqueue(ctx, e); no != nil {
			api.Refuse(in.bus.Conn, e.replyTo, e.body, no)
		}
		// The peer is told at once that the command is in hand. The receipt goes to the client.
		_ = msg.Respond(nil) // Without it the peer sends a copy, which has the same id.
	default:
		_ = in.enqueue(ctx, e) // Its sender repeats it.
	}
}

// enqueue puts an input in its family's queue, or returns why not.
func (in *intake) enqueue(ctx context.Context, e envelope) *contracts.Refusal {
	// A command would wait without a word until there is room in the store.
	if e.isRequest() && in.memos.starved(e.ref) {
		return bus.StoreFull()
	}
	// A report's repeat takes the place of the original, whose sender may have stopped listening.
	job := queue.Job{Key: e.id, Replaces: !e.isRequest(), Kind: e.subject, Bytes: len(e.body)}
	job.Run = func() { _, _ = in.take(ctx, e) } // It fails only when this replica ends.
	if e.isRequest() {
		job.Added = func() { e.ahead = in.lookAhead(ctx, e.ref) }
	}
	if !in.queues.Add(e.ref, job) {
		return errNoRoom
	}
	return nil
}

// tick has a family looked at again, if it is this replica's. Every replica finds the same
// reasons for a tick, so the one that has the family needs no word from the others.
func (in *intake) tick(ctx context.Context, ref contracts.Ref, why string) {
	if ref.Check() != nil || !in.group.Has(ref) {
		return
	}
	e := tickEnvelope(ref, why)
	in.queues.Add(ref, queue.Job{
		Key:   why,
		Added: func() { e.ahead = in.lookAhead(ctx, ref) },
		Run:   func() { _, _ = in.take(ctx, e) }, // It fails only when this replica ends.
	})
}

// take sees an input through, in its family's queue, and reports whether a journal has its
// outcome. It waits for NATS without end, since going on would break the family's order. Any
// other trouble soon ends in a refusal. It fails only when this replica ends, or with
// journal.ErrExists for a stored command that must be read from the inbox again.
func (in *intake) take(ctx context.Context, e envelope) (recorded bool, err error) {
	if ctx.Err() != nil {
		in.refuse(e, errShuttingDown)
		return false, ctx.Err()
	}
	m, failures := new(memo), 0
	if e.misaddressed == nil { // Otherwise this is not the queue of e.ref.
		m = in.memos.of(e.ref)
	}
	err = retry.Do(ctx, in.log, "decide "+e.subject, func() (err error) {
		recorded, err = in.attempt(ctx, &e, m)
		m.starved.Store(bus.IsStoreFull(err))
		if err == nil || ctx.Err() != nil {
			return err
		}
		if errors.Is(err, journal.ErrExists) {
			m.exists = true
			if e.again { // The next reading starts afresh, and would not know that effects may be missing.
				in.tick(ctx, e.ref, wire.Reissue)
			}
			return retry.Permanent(err)
		}
		m.failedAt = time.Now()
		switch {
		case bus.IsOutage(err):
			return err
		case errors.Is(err, journal.ErrNewerFormat):
			in.fail(err)
			return retry.Permanent(err)
		case errors.Is(err, journal.ErrBroken):
			in.log.Error("a thread is broken", "subject", e.subject, "error", err)
			return in.decider.reject(ctx, e, contracts.Refuse(contracts.CodeUnsupported, "%v", err))
		}
		failures++
		if failures < mostFailures {
			return err
		}
		return in.giveUp(ctx, e, err)
	})
	return recorded, err
}

// giveUp refuses an input, unless it is committed and only its effects have failed.
func (in *intake) giveUp(ctx context.Context, e envelope, cause error) error {
	in.log.Error("an input was given up", "subject", e.subject, "error", cause)
	time.AfterFunc(reissueAfter, func() { in.tick(ctx, e.ref, wire.Reissue) })
	if failed, ok := errors.AsType[effectsFailed](cause); ok {
		return failed.answer()
	}
	return in.decider.reject(ctx, e, contracts.Refuse(contracts.CodeBusy,
		"it could not be decided (%s): send it again with this id",
		contracts.Abridge(cause.Error(), contracts.MaxReason)))
}

func (in *intake) attempt(ctx context.Context, e *envelope, m *memo) (recorded bool, err error) {
	input, unreadable := e.decode()
	if !in.overtaken(*e, m) {
		if err := in.followInbox(ctx, e, input); err != nil {
			return false, err
		}
	}
	if in.overtaken(*e, m) {
		if !e.again {
			in.refuse(*e, errOvertaken)
			return false, nil
		}
		// An earlier attempt may have committed it. So a refusal could be false, and the
		// effects must be issued even if the sender never asks again.
		*e = tickEnvelope(e.ref, wire.Reissue)
		return in.attempt(ctx, e, m)
	}
	slots := in.slots.of(input)
	if err := slots.Acquire(ctx, 1); err != nil {
		return false, err
	}
	defer slots.Release(1)
	recorded, err = in.decider.decide(ctx, e, m, input, unreadable)
	e.again = e.again || err != nil && !errors.Is(err, journal.ErrExists)
	return recorded, err
}

// lookAhead finds out what a family has stored as a command or a tick arrives. That input
// goes first: a send must not pass the Stop that was stored before it, nor a tick the last
// reports of a node that has shut down. What is stored later must wait its turn.
func (in *intake) lookAhead(ctx context.Context, ref contracts.Ref) func() (position, error) {
	look := sync.OnceValues(func() (position, error) {
		if err := in.slots.quick.Acquire(ctx, 1); err != nil {
			return position{}, err
		}
		defer in.slots.quick.Release(1)
		return in.inbox.end(ctx, ref, anySource)
	})
	go look() //nolint:errcheck // The input's turn gets the outcome.
	return look
}

// followInbox decides the stored input that belongs before a request. No stored input
// belongs before a verdict or a running environment's report, which are most of them.
func (in *intake) followInbox(ctx context.Context, e *envelope, input thread.Input) (err error) {
	var end position
	switch report, isReport := input.(thread.Report); {
	case e.ahead != nil:
		end, err = e.ahead()
		if err != nil {
			e.ahead = func() (position, error) { return in.inbox.end(ctx, e.ref, anySource) }
		}
	// A node that has restarted asks for its orders, and must not pass the reports that it left.
	case !e.stored && isReport && onlyAsks(report):
		end, err = in.inbox.end(ctx, e.ref, wire.FromNode)
	}
	if err != nil {
		return err
	}
	return in.inbox.catchUp(ctx, e.ref, end)
}

func onlyAsks(r thread.Report) bool { return r.Number == 0 && r.Claim == nil }

// These are for a request that has not been tried, and so has changed nothing.
var (
	errOvertaken = contracts.Refuse(contracts.CodeBusy,
		"this replica of dispatch was frozen or could not reach the store, and later commands may have overtaken this one: "+
			"send it again")
	errShuttingDown = contracts.Refuse(contracts.CodeBusy,
		"this replica of dispatch is shutting down: send the command again")
	errNoRoom = contracts.Refuse(contracts.CodeBusy,
		"too many commands like this one wait already: send it again when dispatch has caught up")
)

// refuse is silent about a command that was passed on, as another replica may have decided a copy.
func (in *intake) refuse(e envelope, no *contracts.Refusal) {
	if e.isRequest() && !e.passed {
		api.Refuse(in.bus.Conn, e.replyTo, e.body, no)
	}
}

// overtaken reports whether the sender of a request may have given up on this replica, and
// gone on with another. A Stop that was decided so late could hit a later run.
func (in *intake) overtaken(e envelope, m *memo) bool {
	if !e.isRequest() {
		return false
	}
	return in.clock.frozeSince(e.since) || m.failedAt.After(e.since) && time.Since(e.since) > times.Exchange
}

const (
	// quickSlots is the number of inputs that a replica of dispatch decides at a time, which NATS can answer promptly.
	quickSlots = 512
	// slowSlots is the number of forks, of rewinds and of redactions besides, which read a whole journal or
	// checkpoint.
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

// memo is what this replica remembers of a family between two inputs, besides its state.
// Only the family's queue uses it. One that is forgotten costs reads and repeated effects.
type memo struct {
	// trail is nil until the journal has been checked for lost commits.
	trail *trail
	// issued is the state whose effects this replica has seen through, all of them.
	issued wire.Stamp
	// taken is the last stored input that it has decided, and takenOn the count of reconnections then.
	taken   position
	takenOn uint64
	// exists is set once the thread is known to.
	exists bool
	// failedAt is when an attempt to decide last failed.
	failedAt time.Time
	// starved is set while the queue waits for room in the store. Those who add to it read this too.
	starved atomic.Bool
}

type memos struct {
	cache *lru.Cache[contracts.Ref, *memo]
}

func newMemos() memos {
	cache, _ := lru.New[contracts.Ref, *memo](journal.CachedFamilies) // It only fails for a size below 1.
	return memos{cache}
}

func (m memos) of(ref contracts.Ref) *memo {
	found, ok := m.cache.Get(ref)
	if !ok {
		found = new(memo)
		m.cache.Add(ref, found)
	}
	return found
}

func (m memos) starved(ref contracts.Ref) bool {
	found, ok := m.cache.Peek(ref)
	return ok && found.starved.Load()
}
