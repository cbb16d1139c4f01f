package driver

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/wire"
	"github.com/belay-run/belay/services/execution/internal/rpc"
)

// wait is a request of the agent's that has no answer yet.
type wait struct {
	// id is set if it came over ACP.
	id       json.RawMessage
	reply    func(wire.Outcome)
	patience time.Duration
	// describe returns what is asked, and whether that is all there is to know.
	// Final says that there will be no more waiting. It is nil once reported.
	describe func(final bool) (contracts.Ask, bool)
}

// ask keeps a request's way back, and reports it as soon as it can be described.
func (a *Agent) ask(w *wait) uint64 {
	a.lastWait++
	n := a.lastWait
	a.waits[n] = w
	// One that comes after the cancel is reported too, so that its call is known not to have run.
	if a.turn.cancelled {
		a.answer(n, wire.Outcome{Result: contracts.RequestCancelled})
	} else if !a.report(n, false) {
		time.AfterFunc(announceWithin, func() {
			a.mu.Lock()
			defer a.mu.Unlock()
			a.report(n, true)
		})
	}
	return n
}

// report passes a wait on, unless more may yet be learnt about it. It returns
// whether that is done.
func (a *Agent) report(n uint64, final bool) bool {
	w := a.waits[n]
	if w == nil || w.describe == nil {
		return true
	}
	ask, complete := w.describe(final)
	if !complete && !final {
		return false
	}
	w.describe = nil
	raised := &contracts.RequestRaised{Ask: ask, Waiting: contracts.Waiting{Wait: n, PatienceMS: w.patience.Milliseconds()}}
	if a.turn.cancelled {
		raised.Waiting = contracts.Waiting{}
	}
	a.sink.Put(wire.Item{Asked: raised})
	return true
}

func (a *Agent) reportAll(final bool) {
	for _, n := range slices.Sorted(maps.Keys(a.waits)) {
		a.report(n, final)
	}
}

// Answer ends a wait, if it is still open.
func (a *Agent) Answer(reply wire.Reply) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.answer(reply.Wait, reply.Outcome)
}

func (a *Agent) answer(n uint64, outcome wire.Outcome) {
	if w := a.waits[n]; w != nil {
		a.report(n, true)
		delete(a.waits, n)
		w.reply(outcome)
	}
}

func (a *Agent) cancelWaits() {
	for _, n := range slices.Sorted(maps.Keys(a.waits)) {
		a.answer(n, wire.Outcome{Result: contracts.RequestCancelled})
	}
}

func (a *Agent) giveUp(n uint64) {
	if a.waits[n] != nil {
		a.answer(n, wire.Outcome{Result: contracts.RequestCancelled})
		a.sink.Put(wire.Item{Withdrawn: n})
	}
}

func (a *Agent) withdraw(m rpc.Message) {
	var params struct{ RequestID json.RawMessage }
	if json.Unmarshal(m.Params, &params) != nil {
		return
	}
	for n, w := range a.waits {
		if w.id != nil && bytes.Equal(w.id, params.RequestID) {
			a.giveUp(n)
		}
	}
}
