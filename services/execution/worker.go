package execution

import (
	"context"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/environment"
	"github.com/belay-run/belay/services/execution/internal/forward"
	"github.com/belay-run/belay/services/execution/internal/lifecycle"
	"github.com/belay-run/belay/services/execution/internal/presence"
	"github.com/belay-run/belay/services/execution/internal/uplink"
)

// stages has, for each stage of a shutdown, a channel that is closed when it is over. The last is nil.
type stages [lifecycle.GivingUp + 1]<-chan struct{}

// shared is what all of a node's workers use.
type shared struct {
	environment.Resources
	// terms are those of every claim.
	terms    wire.Claim
	slots    *slots
	doors    *forward.Doors
	drain    *presence.Drain
	shutdown stages
}

// worker runs one thread's state machine. Its goroutine waits only in next, and so a Stop is
// never held up. A slow action has a goroutine of its own, and may use the fields below, which
// do not change until its result is in.
type worker struct {
	shared
	seat  wire.Seat
	link  *uplink.Link
	inbox inbox
	slot  *slot

	site *environment.Site
	// env and its events are nil while the thread has no environment.
	env    *environment.Environment
	events <-chan lifecycle.Event
	// term is the fence's, from when the slot was reserved.
	term uint64

	// Only the worker's own goroutine uses the rest.
	state      lifecycle.State
	deliveries map[uint64]*delivery
	lastID     uint64
	result     chan lifecycle.Event
	interrupt  context.CancelFunc
	expired    chan struct{}
	stopTimer  func()
	// door is open from the start of the environment's agent until its end is decided.
	door *forward.Door
}

func newWorker(s shared, seat wire.Seat, link *uplink.Link) *worker {
	return &worker{
		shared: s, seat: seat, link: link,
		inbox: inbox{filled: make(chan struct{}, 1)}, slot: newSlot(), site: s.Site(seat, nil),
		deliveries: map[uint64]*delivery{}, result: make(chan lifecycle.Event, 1), stopTimer: func() {},
		state: lifecycle.State{
			Node: s.Node, Incarnation: s.Incarnation, IdleTimeout: s.Config.IdleTimeout, Phase: lifecycle.Idle,
		},
	}
}

// run returns when the thread is idle.
func (w *worker) run(ctx context.Context) {
	for {
		event := w.next()
		// What is already known comes first. Above all, the answer to a report precedes the
		// result of the action that sent it, and a lapse precedes the orders that it forbids.
		for ready(w.shutdown[w.state.Stage]) {
			w.step(ctx, lifecycle.Shutdown{Stage: w.state.Stage + 1})
		}
		if w.env != nil && w.env.Lapsed() != w.state.Env.Lapsed {
			w.step(ctx, lifecycle.Heartbeat{Lapsed: !w.state.Env.Lapsed})
		}
		if _, isOrders := event.(lifecycle.Ordered); !isOrders && ready(w.link.Changed()) {
			w.step(ctx, lifecycle.Ordered{Orders: w.link.Orders()})
		}
		if event != nil {
			w.step(ctx, event)
		}
		if w.state.Phase == lifecycle.Idle {
			return
		}
	}
}

// next waits for an event. It returns nil for a new stage of the shutdown, which run looks for anyway.
func (w *worker) next() lifecycle.Event {
	select {
	case <-w.inbox.filled:
		d := w.inbox.take()
		w.lastID++
		w.deliveries[w.lastID] = d
		return lifecycle.Delivered{Item: lifecycle.Item{Work: d.Work, ID: w.lastID, Redelivered: d.count > 1}}
	case <-w.link.Changed():
		return lifecycle.Ordered{Orders: w.link.Orders()}
	case epoch := <-w.link.Stops():
		return lifecycle.Stop{Epoch: epoch}
	case event := <-w.result:
		return event
	case event := <-w.events:
		return event
	case <-w.door.Changed():
		return lifecycle.Visit{Attached: w.door.Visited()}
	case <-w.expired:
		return lifecycle.Expired{}
	case <-w.slot.evicted:
		return lifecycle.Expired{}
	case <-w.shutdown[w.state.Stage]:
		return nil
	}
}

func (w *worker) step(ctx context.Context, event lifecycle.Event) {
	var actions []lifecycle.Action
	w.state, actions = lifecycle.Step(w.state, event)
	for _, action := range actions {
		w.do(ctx, action)
	}
	switch live := w.state.Env.Status == lifecycle.Live && w.state.Phase != lifecycle.Opening; {
	case live && w.door == nil:
		w.door = w.doors.Open(w.seat, w.site.Dial)
	case !live && w.door != nil:
		w.door.Close()
		w.door = nil
	}
}

// do carries out an action, or starts a slow one.
func (w *worker) do(ctx context.Context, action lifecycle.Action) {
	switch a := action.(type) {
	case lifecycle.Ack:
		w.release(a.Item).ack()
	case lifecycle.GiveBack:
		w.release(a.Item).giveBack()
	case lifecycle.Drop:
		w.release(a.Item).drop()
	case lifecycle.Expect:
		w.link.Expect(a.Revision)
	case lifecycle.Ask:
		w.env.Outbox.Ask()
	case lifecycle.Report:
		w.env.Outbox.Flush(a.Items...)
	case lifecycle.Mark:
		w.mark(a)
	case lifecycle.Interrupt:
		w.interrupt()
		if w.env != nil {
			w.env.Interrupt()
		}
	case lifecycle.EndTurn:
		w.env.EndTurn(a)
	case lifecycle.Dispose:
		w.env.Dispose()
		w.site, w.env, w.events = w.Site(w.seat, nil), nil, nil
	case lifecycle.RemoveRecord:
		w.site.RemoveRecord(a.Epoch)
	case lifecycle.Warn:
		w.site.Log.Warn(a.Text, "epoch", a.Epoch)
	case lifecycle.Open:
		w.site = w.Site(w.seat, a.Launch)
		grant := environment.Grant{Open: a, Link: w.link, Term: w.term, GiveUp: w.shutdown[lifecycle.Ending]}
		env, open := environment.New(ctx, w.site, grant)
		w.env, w.events = env, env.Events()
		go func() { w.result <- open() }()
	default:
		item := w.deliveries[w.state.Item.ID]
		ctx, cancel := context.WithCancel(ctx)
		w.interrupt = cancel
		go func() {
			defer cancel()
			w.result <- w.perform(ctx, action, item)
		}()
	}
}

func (w *worker) release(item lifecycle.Item) *delivery {
	defer delete(w.deliveries, item.ID)
	return w.deliveries[item.ID]
}

func (w *worker) mark(mark lifecycle.Mark) {
	w.slots.mark(w.slot, mark.Use)
	w.stopTimer()
	w.expired = nil
	if mark.Timeout > 0 {
		expired := make(chan struct{}, 1)
		w.expired, w.stopTimer = expired, awake.AfterFunc(mark.Timeout, func() { expired <- struct{}{} })
	}
}

// perform does a slow action, and returns its result. Item is the one being worked on, if any.
func (w *worker) perform(ctx context.Context, action lifecycle.Action, item *delivery) lifecycle.Event {
	// Each step of a proof gives up in the end, so that the thread's other items get their turn.
	if item != nil && item.Epoch > 0 && w.env == nil {
		var cancel context.CancelFunc
		ctx, cancel = awake.WithTimeout(ctx, w.Config.StopTimeout)
		defer cancel()
	}
	var err error
	switch a := action.(type) {
	case lifecycle.Check:
		return w.check(ctx, item)
	case lifecycle.Reserve:
		err = w.reserve(ctx, item)
	case lifecycle.Claim:
		claim := w.terms
		claim.Run = a.Run
		err = w.link.Exchange(ctx, wire.Report{Epoch: a.Epoch, Claim: &claim})
	case lifecycle.Pass:
		return w.env.Pass(ctx, a)
	case lifecycle.Save:
		return lifecycle.Saved{Items: w.env.Save(ctx, a)}
	case lifecycle.Finish:
		err = w.env.Finish(ctx, a.Saved)
	case lifecycle.Cancel:
		return w.env.Cancel(ctx, a.First)
	case lifecycle.Kill:
		return w.env.Kill(ctx, a.Crashed)
	case lifecycle.EndGit:
		err = w.env.EndGit(a.Prove)
	case lifecycle.Release:
		err = w.site.Release(ctx, a.Epoch)
	case lifecycle.Flush:
		err = w.env.Flush(ctx, a.Items...)
	case lifecycle.Prove:
		err = w.site.Prove(ctx, a.Epoch)
	case lifecycle.Send:
		err = w.link.Exchange(ctx, a.Report)
	case lifecycle.DoChore:
		w.stopGit()
		done := w.site.Chore(ctx, a.Chore)
		err = w.link.Exchange(ctx, wire.Report{Chore: &done}) // It sends nothing once ctx has ended.
	case lifecycle.Remove:
		if a.Discard != (wire.Discard{}) {
			w.stopGit()
		}
		err = w.site.Remove(ctx, a.Work, a.InUse)
	default:
		panic("an action that the worker does not know")
	}
	return lifecycle.Done{Err: err}
}

// stopGit makes way for the git of a chore.
func (w *worker) stopGit() {
	if w.env != nil {
		w.env.StopGit()
	}
}

func (w *worker) reserve(ctx context.Context, item *delivery) (err error) {
	defer item.placed()
	if err = w.slots.take(ctx, w.slot, item.Depth); err == nil {
		w.term, err = w.Fence.Await(ctx)
	}
	return err
}

// check asks for orders, and finds out whether a run is better left to another node.
func (w *worker) check(ctx context.Context, item *delivery) lifecycle.Checked {
	if item.Epoch > 0 {
		return lifecycle.Checked{Err: w.link.Exchange(ctx, wire.Report{})}
	}
	// The node takes nothing else from its pool meanwhile, unless the family is slow to answer.
	slow := time.AfterFunc(times.Repeat, item.placed)
	err := w.link.Exchange(ctx, wire.Report{})
	roomTaken := !slow.Stop() && item.Node == "" && (w.slots.room() == 0 || w.drain.Drained())
	return lifecycle.Checked{Err: err, Yield: roomTaken || err == nil && item.Standby && w.othersMayTake(ctx, item)}
}

// othersMayTake gives the pool's other nodes the time to live in which to take a task that this
// one has on standby. Past that, they may be full of parents that wait, as this one may.
func (w *worker) othersMayTake(ctx context.Context, item *delivery) bool {
	if time.Since(item.issued) > w.Config.NodeTTL {
		return false
	}
	nodes, err := bus.NewBucket[contracts.Node](w.Bus, contracts.BucketNodes).List(ctx, "*")
	return err != nil || slices.ContainsFunc(nodes, func(other contracts.Node) bool {
		return other.Name != w.Node && other.Pool == item.Pool && !other.Draining
	})
}
