package execution

import (
	"context"
	"fmt"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/blob"
	"github.com/belay-run/belay/pkg/bus"
	"github.com/belay-run/belay/pkg/wire"
)

// pump sends the outbox to dispatch, one report at a time, until ctx ends.
func (e *environment) pump(ctx context.Context, number uint64) {
	hearing, cancel := e.node.whileHearing(ctx)
	defer cancel()
	var reported uint64
	for {
		select {
		case <-e.outbox.due:
		case <-ctx.Done():
			return
		}
		leave := e.awaitLane()
		items, done, flushes := e.outbox.take()
		report := wire.Report{Epoch: e.epoch, Done: done, Items: items}
		// A report without a number only asks for orders.
		if len(items) > 0 || done > reported {
			number++
			report.Number, reported = number, done
		}
		// The outbox then fills, and the agent waits too. A teardown may use the reserve.
		if len(items) > 0 {
			e.node.store.AwaitBelow(e.ctx, bus.ReserveMark)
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
		if leave(); err != nil && e.link.leave(ctx, report) != nil {
			return
		}
		for _, flushed := range flushes {
			close(flushed)
		}
	}
}

// awaitLane returns when it is the next report's turn. In a teardown, it always is.
func (e *environment) awaitLane() (leave func()) {
	if e.outbox.linger() {
		if leave, entered := e.node.words.enter(e.ctx, e.outbox.pressing); entered {
			return leave
		}
	}
	leave, _ = e.node.steps.enter(e.ctx, nil)
	return leave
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
