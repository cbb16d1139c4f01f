package driver

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/wire"
	"github.com/belay-run/belay/services/execution/internal/rpc"
)

// wait is a request of the agent's that has no answer yet.
type wait struct {
	id    json.RawMessage
	reply func(wire.Reply)
}

// ask reports a request and keeps its way back. One that comes after the cancel
// is reported too, so that its call is known not to have run.
func (a *Agent) ask(ask contracts.Ask, w wait) {
	a.lastWait++
	a.waits[a.lastWait] = w
	a.sink.Put(wire.Item{Asked: &contracts.RequestRaised{Ask: ask, Wait: a.lastWait}})
	if a.turn.cancelled {
		a.cancelWaits()
	}
}

// Answer ends a wait, if it is still open.
func (a *Agent) Answer(reply wire.Reply) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.answer(reply)
}

func (a *Agent) answer(reply wire.Reply) {
	if w, open := a.waits[reply.Wait]; open {
		delete(a.waits, reply.Wait)
		w.reply(reply)
	}
}

func (a *Agent) cancelWaits() {
	for _, n := range slices.Sorted(maps.Keys(a.waits)) {
		a.answer(wire.Reply{Wait: n, Outcome: contracts.RequestCancelled})
	}
}

func (a *Agent) withdraw(m rpc.Message) {
	var params struct{ RequestID json.RawMessage }
	if json.Unmarshal(m.Params, &params) != nil {
		return
	}
	for n, w := range a.waits {
		if bytes.Equal(w.id, params.RequestID) {
			a.sink.Put(wire.Item{Withdrawn: n})
			a.answer(wire.Reply{Wait: n, Outcome: contracts.RequestCancelled})
		}
	}
}
