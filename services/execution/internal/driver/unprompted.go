package driver

import (
	"cmp"
	"sync"

	"github.com/belay-run/belay/internal/wire"
)

// An agent can begin a turn by itself, as Claude does when a background command ends.
// Dispatch is told, and queues a message for it. Until a run takes the turn, all that
// the agent says and asks in it waits at the gate.
//
// ACP has no word for the end of such a turn, and a run needs one. So only an agent
// that reports its activity has them. What any other says between turns is dropped.

// HasOwnTurn reports whether the agent has begun a turn that no run has taken.
func (a *Agent) HasOwnTurn() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.own != nil
}

// Abandon begins the teardown of an agent that has gone, or cannot be talked to.
// Its output can then be read to the end.
func (a *Agent) Abandon() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.abandoned = true
	a.sink.release()
}

// wake takes a sign that the model is at work, which begins a turn if nothing explains it.
func (a *Agent) wake() {
	t := a.current()
	if !a.activity.running || a.cancelled || a.abandoned || t != nil && t.step != noStep {
		return
	}
	if a.own == nil {
		a.reportAll(true) // What the turn before has asked must not wait for the next run.
		a.own = newTurn()
		a.sink.pass(wire.Item{Began: true})
		a.sink.hold()
		a.change()
	}
	a.beginStep(a.own, ownStep)
	a.activity.forgetEnded(a)
}

// rest takes the agent's word that it has nothing more to do, and its stop reason if it gave one.
func (a *Agent) rest(stopReason string) {
	if t := a.current(); t != nil && t.step == ownStep {
		reply := a.gauge.endOwn(a)
		reply.StopReason = cmp.Or(stopReason, reply.StopReason)
		a.endStep(t, reply)
	}
}

// takeOwnTurn returns the turn for a run: the one that the agent has begun, or else a
// new one. Joined says that the run is not the one that dispatch has queued for it.
func (a *Agent) takeOwnTurn(joined bool) *turn {
	t := a.own
	if t == nil {
		return newTurn()
	}
	if a.own = nil; joined {
		a.sink.pass(wire.Item{Joined: true})
	}
	a.sink.release()
	return t
}

// heldBytes is how much of an agent's output is read while the gate holds.
const heldBytes = 1 << 20

// gate is a sink that can hold back what the main agent says. Subagents need no run.
type gate struct {
	next Sink

	mu      sync.Mutex
	room    sync.Cond
	holding bool
	held    []wire.Item
	bytes   int
}

func newGate(next Sink) *gate {
	g := &gate{next: next}
	g.room.L = &g.mu
	return g
}

// Put never blocks.
func (g *gate) Put(item wire.Item) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.holding && item.Sub == "" {
		g.held = append(g.held, item)
	} else {
		g.next.Put(item)
	}
}

// pass is for an item that is no part of the turn that is held.
func (g *gate) pass(item wire.Item) { g.next.Put(item) }

// Ready blocks while the gate or the sink behind it is full.
func (g *gate) Ready() {
	g.mu.Lock()
	for g.bytes > heldBytes {
		g.room.Wait()
	}
	g.mu.Unlock()
	g.next.Ready()
}

// count notes the size of a message from the agent.
func (g *gate) count(bytes int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.holding {
		g.bytes += bytes
	}
}

func (g *gate) hold() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.holding = true
}

func (g *gate) release() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, item := range g.held {
		g.next.Put(item)
	}
	g.holding, g.held, g.bytes = false, nil, 0
	g.room.Broadcast()
}
