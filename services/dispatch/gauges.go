package dispatch

import (
	"context"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/monitor"
)

// These are about the whole deployment, so every replica gives the same.
var (
	backlog     = monitor.Gauge{Name: "belay_backlog", Help: "What waits for dispatch (inbox), a node (runs) or approval (screening).", Label: "queue"}
	inboxAge    = monitor.Gauge{Name: "belay_inbox_oldest_seconds", Help: "How long the oldest stored input has waited for dispatch."}
	deadLetters = monitor.Gauge{Name: "belay_dead_letters", Help: "Inputs that could not be decided, and are kept."}
	storeUsed   = monitor.Gauge{Name: "belay_store_used_bytes", Help: "Storage used, as the nearest limit counts it."}
	storeLimit  = monitor.Gauge{Name: "belay_store_limit_bytes", Help: "The nearest limit on storage, or 0 if none is known."}
	liveNodes   = monitor.Gauge{Name: "belay_nodes", Help: "Nodes with a heartbeat."}
)

// decisionAge is this replica's own. Most input is not stored, so the inbox does not show that it is stuck.
var decisionAge = monitor.Gauge{Name: "belay_decision_oldest_seconds", Help: "How long this replica has been at its slowest input."}

func (d *dispatcher) readGauges(ctx context.Context, set monitor.Set) error {
	set(decisionAge, monitor.Age(d.queues.Oldest()))
	if !d.bus.Conn.IsConnected() {
		return nil
	}
	store := d.store.Usage()
	set(storeUsed, float64(max(store.Used, 0)))
	set(storeLimit, float64(max(store.Limit, 0)))

	inbox, oldest, err := d.stored(ctx, contracts.StreamInbox)
	if err != nil {
		return err
	}
	set(backlog, inbox, "inbox")
	set(inboxAge, monitor.Age(oldest))
	screening, _, err := d.stored(ctx, contracts.StreamRequests)
	if err != nil {
		return err
	}
	set(backlog, screening, "screening")
	runs, err := d.untakenWork(ctx)
	if err != nil {
		return err
	}
	set(backlog, runs, "runs")
	dead, _, err := d.stored(ctx, contracts.StreamDead)
	if err != nil {
		return err
	}
	set(deadLetters, dead)
	nodes, err := d.nodes.List(ctx, ">")
	if err != nil {
		return err
	}
	set(liveNodes, float64(len(nodes)))
	return nil
}

// stored returns the number of a stream's messages, and the time of the first.
func (d *dispatcher) stored(ctx context.Context, name string) (n float64, oldest time.Time, err error) {
	stream, err := d.bus.JS.Stream(ctx, name)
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
func (d *dispatcher) untakenWork(ctx context.Context) (float64, error) {
	stream, err := d.bus.JS.Stream(ctx, contracts.StreamRuns)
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
