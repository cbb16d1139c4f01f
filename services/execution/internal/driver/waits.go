package driver

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/rpc"
)

// wait is a request of the agent's that has no answer yet.
type wait struct {
	// id is set if it came over ACP.
	id       json.RawMessage
	voice    *voice
	reply    func(wire.Reply)
	patience time.Duration
	// describe returns what is asked, and whether that is all there is to know.
	// Final says that there will be no more waiting. It is nil once reported.
	describe func(final bool) (contracts.Ask, bool)
}

func (a *Agent) keep(w *wait) uint64 {
	a.lastWait++
	a.waits[a.lastWait] = w
	return a.lastWait
}

// ask keeps a request's way back, and reports it as soon as it can be described.
func (a *Agent) ask(w *wait) uint64 {
	n := a.keep(w)
	// One that comes after the cancel is reported too, so that its call is known not to have run.
	if a.cancelled {
		a.cancel(n)
	} else if w.id != nil && a.cancelForReasons() {
		w.describe = nil // The model has yet to hear of a denial, so no one is to be asked.
		a.cancel(n)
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
	if a.cancelled {
		raised.Waiting = contracts.Waiting{}
	} else if a.refusedInPlan(n, w.voice, ask) {
		return true
	}
	a.put(w.voice, wire.Item{Asked: raised})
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
	a.answer(reply)
}

func (a *Agent) answer(reply wire.Reply) {
	if w := a.waits[reply.Wait]; w != nil {
		a.report(reply.Wait, true)
		delete(a.waits, reply.Wait)
		// Belay's MCP server gives the reason in the call's result.
		if w.id != nil {
			a.noteDenial(w.voice, reply.Outcome)
		}
		w.reply(reply)
	}
}

func (a *Agent) cancel(n uint64) {
	a.answer(wire.Reply{Wait: n, Outcome: wire.Outcome{Result: contracts.RequestCancelled}})
}

// cancelWaits cancels those of one voice, or of all if it is nil.
func (a *Agent) cancelWaits(of *voice) {
	for _, n := range slices.Sorted(maps.Keys(a.waits)) {
		if of == nil || a.waits[n].voice == of {
			a.cancel(n)
		}
	}
}

// giveUpWith withdraws a wait when ctx ends, until stop is called.
func (a *Agent) giveUpWith(ctx context.Context, n uint64) (stop func() bool) {
	return context.AfterFunc(ctx, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.giveUp(n)
	})
}

func (a *Agent) giveUp(n uint64) {
	if a.waits[n] != nil {
		a.cancel(n)
		a.sink.Put(wire.Item{Withdrawn: n})
	}
}

// giveUpAll withdraws the waits of one voice.
func (a *Agent) giveUpAll(of *voice) {
	for _, n := range slices.Sorted(maps.Keys(a.waits)) {
		if a.waits[n].voice == of {
			a.giveUp(n)
		}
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
