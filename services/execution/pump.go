package execution

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
)

// pump sends the outbox to dispatch, one report at a time, until ctx ends.
//
// Orders are not stored, and nothing else tells a warm environment of a run or of a
// teardown. So the pump also asks for them, whatever the environment is doing: after a
// reconnection, and whenever it has had no answer for a while.
func (e *environment) pump(ctx context.Context, number uint64) {
	n := e.node
	hearing, cancel := n.whileHearing(ctx)
	defer cancel()
	reconnected := n.bus.Conn.StatusChanged(nats.CONNECTED)
	defer n.bus.Conn.RemoveStatusListener(reconnected)
	quiet := time.NewTimer(times.AskForOrders(n.config.StopTimeout))
	defer quiet.Stop()
	var reported uint64
	for {
		select {
		case <-e.outbox.due:
		case <-reconnected:
		case <-quiet.C:
		case <-ctx.Done():
			return
		}
		e.outbox.linger()
		items, done, flushes := e.outbox.take()
		report := wire.Report{Epoch: e.epoch, Done: done, Items: items}
		// A report without a number only asks for orders.
		if len(items) > 0 || done > reported {
			number++
			report.Number, reported = number, done
		}
		// The outbox then fills, and the agent waits too. A teardown may use the reserve.
		if len(items) > 0 {
			n.store.AwaitBelow(e.ctx, bus.ReserveMark)
		}
		for _, item := range items {
			e.setAside(ctx, item)
			if item.Session == nil {
				continue
			}
			if err := e.note(item.Session.Session); err != nil {
				e.log.Warn("a session could not be noted, and will outlast its thread", "error", err)
			}
		}
		_, err := e.link.exchange(hearing, report)
		if err != nil && report.Number > 0 && e.link.leave(ctx, report) != nil {
			return
		}
		quiet.Reset(times.AskForOrders(n.config.StopTimeout))
		for _, flushed := range flushes {
			close(flushed)
		}
	}
}

// setAside moves what is too large for the journal into the object store.
func (e *environment) setAside(ctx context.Context, item wire.Item) {
	if action := actionIn(item); action != nil && action.Size() > contracts.MaxInline {
		whole, _ := contracts.JSON.Marshal(action) // An Action always encodes.
		action.Whole = e.store(ctx, whole)
		*action = action.Abridge(contracts.MaxInline)
	}
	if ended := item.ToolEnded; ended != nil && len(ended.Output) > contracts.MaxInline {
		size := len(ended.Output)
		ended.Whole = e.store(ctx, []byte(ended.Output))
		ended.Output = contracts.Abridge(ended.Output, contracts.MaxInline/4) + fmt.Sprintf("\n[cut: the output has %d bytes]", size)
	}
}

// store returns nil if the object store has no room for data, or will not take it.
// The run goes on with what fits the journal.
func (e *environment) store(ctx context.Context, data []byte) *contracts.Blob {
	after := e.node.store.Usage()
	if after.Used += int64(len(data)); after.Past(bus.ReserveMark) {
		return nil
	}
	stored, err := blob.Put(ctx, e.node.bus.JS, e.seat.Ref, data)
	if err != nil {
		e.log.Warn("a large output could not be stored", "error", err)
		return nil
	}
	return &stored
}

func actionIn(item wire.Item) *contracts.Action {
	switch {
	case item.ToolStarted != nil:
		return &item.ToolStarted.Action
	case item.ToolUpdated != nil:
		return &item.ToolUpdated.Action
	case item.Asked != nil:
		return &item.Asked.Action
	}
	return nil
}
