package uplink

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/wire"
)

// Pump sends an environment's outbox to dispatch, one report at a time.
//
// Orders are not stored, and nothing else tells a warm environment of a run or of a
// teardown. So the pump also asks for them, whatever the environment is doing: after a
// reconnection, and whenever it has had no answer for AskEvery.
type Pump struct {
	Link     *Link
	Outbox   *Outbox
	Store    Store
	Epoch    uint64
	AskEvery time.Duration
	// GiveUp is closed at the end of a shutdown. Reports then go to the inbox, and wait for no answer.
	GiveUp <-chan struct{}
	// OnSession hears of each new session of the agent before dispatch does.
	OnSession func(id string)
}

// Run numbers its reports on from number, until ctx ends. While live lasts, output waits for
// room in the store. The outbox then fills, and the agent waits too. A teardown may use the reserve.
func (p Pump) Run(ctx, live context.Context, number uint64) {
	patient, giveUp := context.WithCancel(ctx)
	defer giveUp()
	go func() {
		select {
		case <-p.GiveUp:
			giveUp()
		case <-patient.Done():
		}
	}()
	conn := p.Link.sender.Bus.Conn
	reconnected := conn.StatusChanged(nats.CONNECTED)
	defer conn.RemoveStatusListener(reconnected)
	quiet := time.NewTimer(p.AskEvery)
	defer quiet.Stop()
	var reported uint64
	for {
		select {
		case <-p.Outbox.due:
		case <-reconnected:
		case <-quiet.C:
		case <-ctx.Done():
			return
		}
		p.Outbox.linger()
		items, done, flushes := p.Outbox.take()
		report := wire.Report{Epoch: p.Epoch, Done: done, Items: items}
		// A report without a number only asks for orders.
		if len(items) > 0 || done > reported {
			number++
			report.Number, reported = number, done
		}
		if len(items) > 0 {
			p.Store.Gauge.AwaitBelow(live, bus.ReserveMark)
		}
		for _, item := range items {
			p.setAside(ctx, item)
			if item.Session != nil {
				p.OnSession(item.Session.Session)
			}
		}
		err := p.Link.Exchange(patient, report)
		if err != nil && report.Number > 0 && p.Link.store(ctx, report) != nil {
			return
		}
		quiet.Reset(p.AskEvery)
		for _, flushed := range flushes {
			close(flushed)
		}
	}
}

// setAside moves what is too large for the journal into the object store.
func (p Pump) setAside(ctx context.Context, item wire.Item) {
	if action := actionIn(item); action != nil && action.Size() > contracts.MaxInline {
		whole, _ := contracts.JSON.Marshal(action) // An Action always encodes.
		action.Whole = p.Store.Offer(ctx, whole)
		*action = action.Abridge(contracts.MaxInline)
	}
	if ended := item.ToolEnded; ended != nil && len(ended.Output) > contracts.MaxInline {
		note := fmt.Sprintf("\n[cut: the output has %d bytes]", len(ended.Output))
		ended.Whole = p.Store.Offer(ctx, []byte(ended.Output))
		ended.Output = contracts.Abridge(ended.Output, contracts.MaxInline/4) + note
	}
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
