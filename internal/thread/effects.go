package thread

import (
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// Effects is what must exist outside the journal for a state.
type Effects struct {
	Work       []wire.Work
	Screenings []wire.Screening
	// Grants are the latest. One that has since been revoked must stay so.
	Grants []contracts.Grant
	Seats  []SeatEffects
	Watch  Watch
	// Erase is set once all that the family has stored is to be removed.
	Erase bool
	// Redact is a redaction whose texts are to be removed.
	Redact string
}

// None reports whether the family is at rest, and needs nothing outside the journal.
func (fx Effects) None() bool {
	return !fx.Erase && fx.Redact == "" && len(fx.Work)+len(fx.Screenings)+len(fx.Grants) == 0 && fx.Watch.Equal(Watch{})
}

// SeatEffects is what must exist for one thread of the family.
type SeatEffects struct {
	Orders wire.Orders
	// Marker is nil unless a Stop waits for the thread.
	Marker *contracts.StopMarker
	// Home is the node that the thread's runs go to, once it has one.
	Home string
	// Unused is set until the thread has had a run. Most native children never do.
	Unused bool
}

// Watch says when a family needs a Tick: at a time, or when a node is gone.
type Watch struct {
	At time.Time `json:"at,omitzero"`
	// Teardown is set if a node has a deadline to meet.
	Teardown bool `json:"teardown,omitempty"`
	// Hosts are the nodes that hold the family's environments.
	Hosts []Host `json:"hosts,omitempty"`
	// Chores are the nodes whose chores the family waits for, and can do without once
	// they are drained and gone.
	Chores []string `json:"chores,omitempty"`
}

// Host is one life of a node.
type Host struct {
	Node        string `json:"node"`
	Incarnation string `json:"incarnation"`
}

// Equal reports whether both watches wait for the same.
func (w Watch) Equal(other Watch) bool {
	return w.At.Equal(other.At) && w.Teardown == other.Teardown && slices.Equal(w.Hosts, other.Hosts) &&
		slices.Equal(w.Chores, other.Chores)
}

// Deadline returns when the family needs a Tick, or zero for never.
func (w Watch) Deadline(world World) time.Time {
	if w.Teardown && world.OutOfTouch {
		return time.Time{}
	}
	return w.At
}

// Due reports whether the family needs a Tick now.
func (w Watch) Due(world World) bool {
	leaves := func(h Host) bool { return world.ended(h) != "" || world.drained(h.Node) }
	at := w.Deadline(world)
	return !at.IsZero() && !world.Now.Before(at) ||
		slices.ContainsFunc(w.Hosts, leaves) || slices.ContainsFunc(w.Chores, world.drainedAndGone)
}

func (w *Watch) wake(at time.Time) {
	w.At = earliest(w.At, at)
}

// earliest takes the zero time for never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// Effects returns what the state asks of the outside world.
func (f *Family) Effects() Effects { return f.EffectsIn(World{}) }

// EffectsIn is Effects with those that a drain adds.
func (f *Family) EffectsIn(w World) Effects {
	fx := Effects{Seats: make([]SeatEffects, 0, len(f.Threads)), Work: f.remains(), Erase: f.Deleted}
	if r := f.erasable(); r != nil {
		fx.Redact = r.ID
	}
	for _, t := range f.Threads {
		fx.Work = append(fx.Work, f.work(t, w)...)
		fx.Seats = append(fx.Seats, SeatEffects{
			Orders: f.Orders(t.Child), Marker: f.marker(t), Home: t.Node,
			Unused: t.LastRun == "" && t.Run == nil && t.Env == nil,
		})
		fx.Watch.wake(earliest(f.wakeUpAt(t), t.ResumesAt))
		if f.heldUpByChore(t) {
			fx.Watch.Chores = including(fx.Watch.Chores, f.home(t))
		}
		if t.Env == nil || t.quarantined() {
			continue
		}
		fx.Watch.Hosts = including(fx.Watch.Hosts, t.Env.host())
		if t.closing() {
			fx.Watch.wake(t.Env.deadline())
			fx.Watch.Teardown = true
		}
		fx.Watch.wake(f.pauseAt(t))
		if f.stopOn(t) == nil {
			fx.Watch.wake(earliest(f.overtimeAt(t), f.silentAt(t)))
		}
	}
	if f.behind() {
		fx.Watch.wake(f.UpdatedAt)
	}
	for _, s := range f.Schedules {
		fx.Watch.wake(s.NextAt)
	}
	for _, r := range f.Requests {
		fx.Watch.wake(r.ExpiresAt)
		if r.State == contracts.StateRaised {
			t := f.thread(r.Child)
			screening := wire.Screening{
				Project: f.Ref.Project, Request: r.Request, Workspace: t.Workspace, Lineage: f.lineage(t),
			}
			if r.Walled {
				screening.Approvals = f.approvals()
			}
			fx.Screenings = append(fx.Screenings, screening)
		}
	}
	for _, s := range f.Settled {
		if s.Grant != nil {
			fx.Grants = append(fx.Grants, *s.Grant)
		}
	}
	return fx
}

// heldUpByChore reports whether t waits for a chore, and would leave its node instead
// if that were drained and gone.
func (f *Family) heldUpByChore(t *Thread) bool {
	owner := f.thread(t.Owner)
	waits := f.Archived || f.rewinds(t) || t.Run != nil
	return waits && f.hasChore(owner) && !owner.inDir() && owner.Files.stranded() == "" && !f.inUse(owner)
}

// Nodes lists the nodes that the family's threads live on.
func (f *Family) Nodes() []string {
	var nodes []string
	for _, t := range f.Threads {
		if t.Node != "" {
			nodes = including(nodes, t.Node)
		}
	}
	return nodes
}

// work has an item for a run only if that needs a new environment. The node holds the item
// until it has reported that environment's teardown, and hears of all else from its orders.
func (f *Family) work(t *Thread, w World) []wire.Work {
	work := f.discards(t)
	seat := wire.Seat{Ref: f.Ref, Child: t.Child}
	if chore := f.chore(t); chore != nil {
		work = append(work, wire.Work{Seat: seat, Chore: chore.ID, Node: chore.Node})
	}
	if t.Run != nil && t.Env == nil {
		work = append(work, wire.Work{Seat: seat, Run: t.Run.ID, Node: f.home(t), Pool: t.Setup.Pool, Depth: t.Depth})
		if node := f.waitingNode(t); node != "" && f.home(t) == "" {
			work = append(work, wire.Work{
				Seat: seat, Run: t.Run.ID, Node: node, Pool: t.Setup.Pool, Depth: t.Depth, Standby: true,
			})
		}
	}
	// A node may have given up a claim, and returned the run's item to the pool, before a copy
	// of that claim was granted. A drained node takes nothing from the pool, so it gets its own.
	if t.claimed() && w.drained(t.Env.Node) {
		work = append(work, wire.Work{Seat: seat, Run: t.Run.ID, Node: t.Env.Node})
	}
	// The item for a lost environment waits for the node to come back and prove it dead.
	if t.quarantined() {
		work = append(work, wire.Work{Seat: seat, Epoch: t.Env.Epoch, Node: t.Env.Node})
	}
	return work
}

// waitingNode is that of t's nearest ancestor with a run in progress, if any.
func (f *Family) waitingNode(t *Thread) string {
	for t.Child != "" {
		t = f.thread(t.Parent)
		if t.claimed() {
			return t.Node
		}
	}
	return ""
}

func (f *Family) marker(t *Thread) *contracts.StopMarker {
	s := f.stopOn(t)
	if s == nil || t.Env == nil {
		return nil
	}
	m := &contracts.StopMarker{
		Ref: f.Ref, Child: t.Child, Stop: s.ID, Node: t.Env.Node, Epoch: t.Env.Epoch, Since: s.Since,
	}
	if t.Run != nil {
		m.Run = t.Run.ID
	}
	return m
}

// Orders returns what a node needs to know about one thread of the family.
func (f *Family) Orders(child string) wire.Orders {
	orders := wire.Orders{Seat: wire.Seat{Ref: f.Ref, Child: child}}
	t := f.thread(child)
	if t == nil {
		return orders
	}
	if t.Run != nil {
		orders.Run, orders.Claimed = t.Run.ID, t.claimed()
	}
	orders.Chore = f.chore(t)
	env := t.Env
	if env == nil {
		return orders
	}
	orders.Epoch, orders.Node, orders.Incarnation, orders.Reports = env.Epoch, env.Node, env.Incarnation, env.Reports
	orders.Teardown = t.closing() || t.quarantined()
	if !t.quarantined() {
		orders.Opener = env.Opener
	}
	if !orders.Teardown {
		orders.Hosts = f.hosts(t)
	}

	switch {
	case !orders.Teardown && !env.Ready:
		orders.Launch = &wire.Launch{
			Setup: t.Setup, Plan: t.Plan, Tools: t.Tools, Session: t.Session, History: t.History, Inherited: t.Inherited,
			Place: f.place(t), Saved: t.Saved, Reverts: t.reverts(), Redacted: f.Footprint.Redacted.Through,
		}
		if t.Session != "" || t.Saved != nil {
			orders.Launch.Reported = wire.Reported{Tokens: t.Tokens, Cost: t.Cost}
		}
		if t.Child == "" && len(f.Rewinds) > 0 && t.History > 0 {
			orders.Launch.Spans = f.Conversation(t.Child, t.History)
		}
	case !orders.Teardown:
		orders.Pending = firstOrders(env.Pending)
		orders.More = len(orders.Pending) < len(env.Pending)
	case env.Closing == contracts.CloseRestart && len(env.Pending) > 0 && env.Pending[0].Prompt != nil:
		// The message that a restart overtook is still part of the conversation.
		// Left out, it would come back and run after the one that replaced it.
		orders.Pending = env.Pending[:1]
	}
	return orders
}

// firstOrders returns as many as surely fit a message. The rest follow when the
// node has reported these.
func firstOrders(pending []wire.Order) []wire.Order {
	size := 0
	for i, o := range pending {
		if size > contracts.MaxBody {
			return pending[:i]
		}
		switch m := messageOf(o); {
		case m != nil:
			size += sizeOf(*m)
		case o.Reply != nil:
			size += o.Reply.Size() + min(len(o.Reply.Tasks), 1)*contracts.MaxBody
		default:
			for _, outcome := range o.Continue.Outcomes {
				size += outcome.Size()
			}
		}
	}
	return pending
}

func messageOf(o wire.Order) *contracts.Message {
	if o.Prompt != nil {
		return o.Prompt
	}
	return o.Steer
}
