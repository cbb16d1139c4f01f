package dispatch

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/monitor"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/services/dispatch/internal/queue"
)

// These are about the whole deployment, so take the max of the replicas. One that cannot be read is absent.
// The backlog of `runs` has new environments, saves and removals of folders, but no run of a warm agent.
var (
	backlog = monitor.Gauge{
		Name: "belay_backlog", Help: "What waits for dispatch (inbox), a node (runs) or approval (screening).",
		Label: "queue",
	}
	inboxAge = monitor.Gauge{
		Name: "belay_inbox_oldest_seconds", Help: "How long the oldest stored input has waited for dispatch.",
	}
	deadLetters = monitor.Gauge{Name: "belay_dead_letters", Help: "Inputs that could not be decided, and are kept."}
	storeUsed   = monitor.Gauge{Name: "belay_store_used_bytes", Help: "Storage used, as the nearest limit counts it."}
	storeLimit  = monitor.Gauge{
		Name: "belay_store_limit_bytes", Help: "The nearest limit on storage, or 0 if none is known.",
	}
	liveNodes = monitor.Gauge{Name: "belay_nodes", Help: "Nodes with a heartbeat."}
)

// decisionAge is this replica's own. Most input is not stored, so the inbox does not show that it is stuck.
var decisionAge = monitor.Gauge{
	Name: "belay_decision_oldest_seconds", Help: "How long this replica has been at its slowest input.",
}

// gauges reads the figures above when they are scraped.
type gauges struct {
	bus    *bus.Bus
	world  *world
	queues *queue.Set
}

func (g gauges) read(ctx context.Context, set monitor.Set) error {
	set(decisionAge, monitor.Age(g.queues.Oldest()))
	if !g.bus.Conn.IsConnected() {
		return nil
	}
	store := g.world.store.Usage()
	set(storeUsed, float64(max(store.Used, 0)))
	set(storeLimit, float64(max(store.Limit, 0)))

	inbox, oldest, err := g.stored(ctx, contracts.StreamInbox)
	if err != nil {
		return err
	}
	set(backlog, inbox, "inbox")
	set(inboxAge, monitor.Age(oldest))
	screening, _, err := g.stored(ctx, contracts.StreamRequests)
	if err != nil {
		return err
	}
	set(backlog, screening, "screening")
	runs, err := g.untakenWork(ctx)
	if err != nil {
		return err
	}
	set(backlog, runs, "runs")
	dead, _, err := g.stored(ctx, contracts.StreamDead)
	if err != nil {
		return err
	}
	set(deadLetters, dead)
	nodes, err := g.world.liveNodes(ctx)
	if err != nil {
		return err
	}
	set(liveNodes, float64(len(nodes)))
	return nil
}

// stored returns the number of a stream's messages, and the time of the first.
func (g gauges) stored(ctx context.Context, name string) (n float64, oldest time.Time, err error) {
	stream, err := g.bus.JS.Stream(ctx, name)
	if err != nil {
		return 0, oldest, err
	}
	state := stream.CachedInfo().State
	if state.Msgs > 0 {
		oldest = state.FirstTime
	}
	return float64(state.Msgs), oldest, nil
}

// untakenWork counts from the stream, as a pool that never had a node has no consumer.
func (g gauges) untakenWork(ctx context.Context) (float64, error) {
	stream, err := g.bus.JS.Stream(ctx, contracts.StreamRuns)
	if err != nil {
		return 0, err
	}
	items := float64(stream.CachedInfo().State.Msgs)
	consumers := stream.ListConsumers(ctx)
	for consumer := range consumers.Info() {
		items -= float64(consumer.NumAckPending)
	}
	return max(items, 0), consumers.Err()
}

// responder answers a question about the store. All who wait get one answer, which is found
// after they asked, so that a flood of questions costs the store no more than a few.
//
// Every replica answers, so that one that is frozen keeps no one waiting.
type responder struct {
	questions *nats.Subscription
	find      func(context.Context) any
	// rest is the time between two answers.
	rest time.Duration
}

// mostQuestions may wait for a responder. Later ones are dropped.
const mostQuestions = 4096

func newResponders(b *bus.Bus, store *bus.Gauge) (room, health responder, err error) {
	room = responder{rest: 2 * time.Millisecond, find: func(ctx context.Context) any { return store.Room(ctx) }}
	health = responder{rest: 50 * time.Millisecond, find: func(ctx context.Context) any {
		h := b.Probe(ctx)
		h.Usage = store.Usage()
		return h
	}}
	err = errors.Join(room.listen(b.Conn, bus.RoomSubject), health.listen(b.Conn, bus.HealthSubject))
	return room, health, err
}

func (r *responder) listen(conn *nats.Conn, subject string) (err error) {
	if r.questions, err = conn.SubscribeSync(subject); err != nil {
		return err
	}
	return r.questions.SetPendingLimits(mostQuestions, 1<<20)
}

func (r *responder) serve(ctx context.Context) error {
	defer func() { _ = r.questions.Unsubscribe() }()
	for {
		waiting, err := r.take(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
		answer, _ := json.Marshal(r.find(ctx)) // It is a plain struct.
		for _, question := range waiting {
			_ = question.Respond(answer) // The asker has a deadline.
		}
		_ = retry.Pause(ctx, r.rest) // The next take fails with ctx.
	}
}

// take waits for a question, and returns all that have come.
func (r *responder) take(ctx context.Context) (waiting []*nats.Msg, err error) {
	for more := 1; (more > 0 || len(waiting) == 0) && len(waiting) < mostQuestions; more, _, _ = r.questions.Pending() {
		switch question, err := r.questions.NextMsgWithContext(ctx); {
		case errors.Is(err, nats.ErrSlowConsumer):
		case err != nil:
			return nil, err
		case isInbox(question.Reply):
			waiting = append(waiting, question)
		}
	}
	return waiting, nil
}

// isInbox keeps an asker from having dispatch publish, with its rights, on a stream's subject.
func isInbox(subject string) bool {
	return slices.ContainsFunc([]string{nats.InboxPrefix, "_R_.", "belay.reply."}, func(prefix string) bool {
		return strings.HasPrefix(subject, prefix)
	})
}
