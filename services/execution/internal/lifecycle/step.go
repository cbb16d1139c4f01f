package lifecycle

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// Step returns the state after an event, and what to do about it. It leaves s as it was.
func Step(s State, event Event) (State, []Action) {
	m := &machine{State: s}
	switch e := event.(type) {
	case Delivered:
		m.Queue = append(slices.Clip(m.Queue), e.Item)
	case Ordered:
		m.ordered(e.Orders)
	case Stop:
		m.stop(e.Epoch)
	case Shutdown:
		m.shutDown(e.Stage)
	case Heartbeat:
		m.Env.Lapsed = e.Lapsed
	case Activity:
		m.Env.Activity = e
		m.wake()
	case Visit:
		m.Env.Visit = e
		m.wake()
	case Replied:
		m.Env.Replied = true
	case Crashed:
		m.close(Cause{Reason: ByCrash, Text: e.Err.Error()})
	case Expired:
		m.expired()
	case Checked:
		m.checked(e)
	case Opened:
		m.opened(e)
	case Passed:
		m.passed(e)
	case Saved:
		m.saved(e.Items)
	case Killed:
		m.killed(e)
	case Done:
		m.done(e.Err)
	}
	for m.advance() {
		continue
	}
	return m.State, m.actions
}

// machine is a state in the middle of a step.
type machine struct {
	State
	actions []Action
}

func (m *machine) do(action Action) { m.actions = append(m.actions, action) }

// begin starts a slow action.
func (m *machine) begin(phase Phase, action Action) {
	m.Phase = phase
	m.do(action)
}

// awaitNext follows a slow action that leads to no other, and leaves the next to advance.
func (m *machine) awaitNext() {
	m.Phase = Warm
	if m.Env.Status == Absent {
		m.Phase = Idle
	}
}

// advance chooses what to do while no action is under way. It reports whether to choose again.
func (m *machine) advance() bool {
	switch {
	case m.Phase != Idle && m.Phase != Warm && m.Phase != Running:
		return false
	case m.Env.Status == Closing:
		m.tearDown()
	case m.Phase == Running && m.Env.Replied:
		m.begin(Finishing, Save{Occasion: AfterRun})
	case m.Phase == Running:
		return m.pass(Passing)
	case m.Phase == Warm && m.Orders.Claimed:
		m.startRun()
	case len(m.Queue) > 0:
		m.take()
	case m.Phase == Idle:
		return false
	case m.Orders.Run != "" && m.admits(m.Env.Opener):
		m.claim(m.Orders.Run)
	default:
		// Dispatch keeps its answers to a subagent, an ended one too, until they have been passed.
		return m.pass(Answering) || m.rest()
	}
	return true
}

func (m *machine) done(err error) {
	switch m.Phase {
	case Reserving:
		m.reserved(err)
	case Claiming:
		m.claimed(err)
	case Reporting:
		m.awaitNext()
	case EndingGit:
		m.gitEnded(err)
	case Releasing:
		m.released(err)
	case Confirming:
		m.confirmed(err)
	case Proving:
		m.proved(err)
	case Chore:
		m.finishItem(err == nil && !m.wantsChore())
	case Removing:
		m.finishItem(err == nil)
	default:
	}
}

// News from outside.

func (m *machine) ordered(orders wire.Orders) {
	m.Orders = orders
	m.ackServed()
	if m.Env.Status == Live && Dismisses(orders, m.Node, m.Env.Epoch) {
		m.stop(m.Env.Epoch)
	}
}

// Dismisses reports whether orders leave no place for a node's environment. The epoch alone
// would not tell: after the store has lost writes, another node may be given the same one.
func Dismisses(orders wire.Orders, node string, epoch uint64) bool {
	return orders.Teardown || orders.Epoch != epoch || orders.Node != node
}

// stop is where every teardown that dispatch wants begins, whether the node hears of it from
// its orders, from a Stop marker or from a work item.
func (m *machine) stop(epoch uint64) {
	switch {
	case m.Env.Status == Absent:
		m.Stopped = epoch // A marker can overtake the answer that grants its epoch.
	case m.Env.Epoch == epoch:
		m.close(Cause{Reason: ByOrder})
	}
}

var shutdownCause = Cause{Reason: ByShutdown, Text: "the node was shut down"}

func (m *machine) shutDown(stage Stage) {
	m.Stage = stage
	switch {
	case m.Env.Status == Live && stage >= Ending:
		m.close(shutdownCause)
	case m.Env.Status != Absent, m.Phase == Idle:
	case m.Phase == Claiming && stage < GivingUp:
		// The claim may have been granted, and only its answer lets the node release it.
	case stage >= Ending, m.Item.Run != "" && !m.admits(m.Item.Work):
		m.do(Interrupt{})
	}
}

// admits reports whether a run may begin. While the node drains, only a task may, as a run
// in progress may be waiting for it.
func (m *machine) admits(run wire.Work) bool {
	return m.Stage == Serving || m.Stage == Draining && run.Depth > 0
}

// Work items.

// take begins on the first item of the queue.
func (m *machine) take() {
	item := m.Queue[0]
	m.do(Expect{item.Revision})
	if m.Env.Status == Live && item.Epoch == m.Env.Epoch {
		m.stop(item.Epoch) // The item stays in the queue, and finds its proof made.
		return
	}
	m.Item, m.Queue = item, m.Queue[1:]
	switch {
	case item.Run != "" && m.Env.Status == Live:
		m.hold(item)
	case item.Run != "" && !m.admits(item.Work):
		m.finishItem(m.served())
	case m.Stage >= Ending:
		m.finishItem(false)
	case item.Run != "" && !item.Redelivered && !item.Standby:
		m.reserve()
	case item.Discard != wire.Discard{}, item.Forget != wire.Forget{}:
		m.wake()
		m.begin(Removing, Remove{Item: item, InUse: m.Env.Status == Live})
	default:
		// A run's item that comes again often stands for an environment elsewhere, and is
		// not worth an eviction or a wait.
		m.wake()
		m.begin(Checking, Check{item})
	}
}

func (m *machine) checked(e Checked) {
	switch {
	case m.Item.Run != "" && (e.Err != nil || e.Yield || m.served() || !m.admits(m.Item.Work)):
		m.finishItem(m.served())
	case m.Item.Run != "":
		m.reserve()
	case e.Err != nil, m.Env.Status == Closing, m.Stage >= Ending:
		m.finishItem(false) // A Stop does not wait for a chore, which comes again.
	case m.wantsChore():
		m.begin(Chore, DoChore{*m.Orders.Chore})
	case m.Item.Chore > 0:
		m.finishItem(true)
	default:
		m.prove()
	}
}

func (m *machine) wantsChore() bool {
	chore := m.Orders.Chore
	return chore != nil && chore.ID == m.Item.Chore && chore.Node == m.Node
}

// served reports whether the item of a run is known to be of no more use. One on standby is
// as soon as any node has the run, for the pool's item then stands for the environment.
func (m *machine) served() bool {
	orders, item := m.Orders, m.Item.Work
	taken := orders.Follows(item) && (orders.Run != item.Run || orders.Claimed)
	return orders.Outlives(item) || item.Standby && taken
}

func (m *machine) finishItem(done bool) {
	m.settle(m.Item, done)
	m.Item = Item{}
	m.awaitNext()
}

func (m *machine) settle(item Item, done bool) {
	if done {
		m.do(Ack{item})
	} else {
		m.do(GiveBack{item})
	}
}

// hold keeps the item of a run unacked with the environment.
//
// The opener's stays until the teardown is reported. That run can have several: one for the
// pool, one on standby, and one that was handed back to a drained node. The item of any other
// run comes late, or from a dispatch that issues one for each run. It stays until that run is
// over, as nothing else would bring the run back if the environment closed before its claim.
func (m *machine) hold(item Item) {
	m.Item = Item{}
	m.dropHeld(func(earlier Item) bool {
		replaced := earlier.Subject() == item.Subject()
		if replaced {
			m.do(Drop{earlier})
		}
		return replaced
	})
	m.Env.Held = append(m.Env.Held, item)
	m.ackServed()
	if !m.Orders.Follows(item.Work) {
		m.do(Ask{})
	}
}

// ackServed acks the held items of other runs that are over.
func (m *machine) ackServed() {
	m.dropHeld(func(item Item) bool {
		served := item.Run != m.Env.Opener.Run && m.Orders.Outlives(item.Work)
		if served {
			m.do(Ack{item})
		}
		return served
	})
}

func (m *machine) dropHeld(drop func(Item) bool) {
	m.Env.Held = slices.DeleteFunc(slices.Clone(m.Env.Held), drop)
}

// From a claim to the end of a run.

// reserve waits for a slot, unless the orders show that the claim would be refused.
func (m *machine) reserve() {
	orders := m.Orders
	claimable := orders.Run == m.Item.Run && (!orders.Claimed || orders.Incarnation == m.Incarnation)
	if orders.Follows(m.Item.Work) && !claimable {
		m.finishItem(m.served())
		return
	}
	m.begin(Reserving, Reserve{m.Item})
}

func (m *machine) reserved(err error) {
	if err != nil || !m.admits(m.Item.Work) {
		m.unreserve()
		return
	}
	m.claim(m.Item.Run)
}

func (m *machine) unreserve() {
	m.do(Mark{Use: Free})
	m.finishItem(m.served())
}

// claim asks for a run. A teardown does not wait for the answer: if the claim is granted after
// all, the release gives the message back.
func (m *machine) claim(run string) {
	m.wake()
	m.Claim, m.Stopped = run, 0
	m.begin(Claiming, Claim{Run: run, Epoch: m.Env.Epoch})
}

func (m *machine) claimed(err error) {
	orders := m.Orders
	granted := err == nil && orders.Run == m.Claim && orders.Claimed && orders.Incarnation == m.Incarnation
	if m.Env.Status == Absent {
		// Orders that ask for neither take the agent to be running, so they are out of date.
		if granted && (orders.Launch != nil || orders.Teardown) {
			m.open()
		} else {
			m.unreserve()
		}
		return
	}
	m.awaitNext()
	if granted {
		m.Env.Unprompted = true
	} else if orders.Run == m.Claim {
		// Dispatch will not give this environment the run, which gets an item once that is gone.
		m.stop(m.Env.Epoch)
	}
}

// open makes the environment that a claim was granted for. One that has to end at once
// starts no agent, but is torn down like any other, as dispatch waits for its release.
func (m *machine) open() {
	orders := m.Orders
	m.Env = Environment{Status: Live, Epoch: orders.Epoch, Opener: m.Item.Work, Held: []Item{m.Item}, Unprompted: true}
	m.Item = Item{}
	open := Open{Epoch: orders.Epoch, Reports: orders.Reports}
	switch {
	case Dismisses(orders, m.Node, orders.Epoch), m.Stopped == orders.Epoch:
		m.begin(Opening, open)
		m.stop(orders.Epoch)
	case m.Stage >= Ending:
		m.begin(Opening, open)
		m.close(shutdownCause)
	default:
		open.Launch = orders.Launch
		m.wake()
		m.begin(Opening, open)
	}
}

func (m *machine) opened(e Opened) {
	m.awaitNext()
	if e.Err != nil {
		m.close(Cause{Reason: ByFailure, Text: e.Err.Error(), Kind: e.Kind})
	}
}

// startRun is how every run begins, cold or warm: the orders say that the environment has it.
// What a setup command or a person has changed is saved first, so that it is no part of the run.
func (m *machine) startRun() {
	m.wake()
	m.begin(Starting, Save{Occasion: BeforeRun, Found: m.Env.Unprompted})
}

// nextOrder returns the first order that the agent has not had.
func (m *machine) nextOrder() (next Pass, ok bool) {
	i := slices.IndexFunc(m.Orders.Pending, func(o wire.Order) bool { return o.Seq > m.Env.Passed })
	if i < 0 || m.Orders.Epoch != m.Env.Epoch {
		return Pass{}, false
	}
	return Pass{Order: m.Orders.Pending[i], Stamp: m.Orders.Stamp()}, true
}

// pass gives the agent its next order, and reports whether there was one.
func (m *machine) pass(phase Phase) bool {
	next, ok := m.nextOrder()
	switch {
	case ok && m.Env.Lapsed:
		// The agent is dead or dying, yet dispatch would have to assume that it had acted on the order.
		m.close(Cause{Reason: ByCrash, Text: "the agent ended: the node's heartbeat has lapsed"})
	case ok:
		m.begin(phase, next)
	case m.Orders.More:
		m.do(Ask{})
	}
	return ok
}

func (m *machine) passed(e Passed) {
	if e.Err != nil {
		m.close(Cause{Reason: ByFailure, Text: e.Err.Error()})
	} else {
		m.Env.Passed = max(m.Env.Passed, e.Order.Seq)
		m.Env.Unprompted = m.Env.Unprompted && !e.Order.Opens()
	}
	switch m.Phase {
	case Cancelling:
		m.begin(Killing, Kill{})
	case Passing:
		m.Phase = Running
	default:
		m.awaitNext()
	}
}

func (m *machine) saved(items []wire.Item) {
	switch {
	case m.Phase == Saving:
		m.Env.Saved = items
		m.begin(EndingGit, EndGit{Prove: true})
	case m.Env.Status == Closing:
		m.Phase = Running // The teardown takes another checkpoint.
	case m.Phase == Finishing:
		// No order has been passed since the reply, so the report says exactly which came too late.
		m.Env.Replied = false
		m.begin(Reporting, Finish{items})
	default:
		m.Phase = Running
		if len(items) > 0 {
			m.do(Report{items})
		}
	}
}

// Idling.

// backgroundTimeout is the least idle time-out of an agent that waits for a command in
// the background. That may be a server which never ends, so the wait has a limit.
const backgroundTimeout = time.Hour

// rest lets a warm environment idle, and reports whether it closes instead. The time-out
// goes on through orders that name no run, as the node keeps asking for those.
func (m *machine) rest() bool {
	long := max(m.IdleTimeout, backgroundTimeout)
	switch activity := m.Env.Activity; {
	case activity.Subagents:
	case m.Stage >= Draining:
		m.close(shutdownCause)
	case activity.OwnTurn: // A dispatch of an earlier release never gives such a turn its run.
		m.mark(Mark{Use: Busy, Timeout: long})
	case m.Env.Visit.Attached:
		m.mark(Mark{Use: Visited})
	case activity.Background:
		m.mark(Mark{Use: Waiting, Timeout: long})
	default:
		m.mark(Mark{Use: Spare, Timeout: m.IdleTimeout})
	}
	return m.Env.Status == Closing
}

// wake ends any idling.
func (m *machine) wake() {
	if m.Env.Status == Live {
		m.mark(Mark{Use: Busy})
	}
}

func (m *machine) mark(mark Mark) {
	if mark != m.Env.Mark {
		m.Env.Mark = mark
		m.do(mark)
	}
}

// expired comes too late for an environment that has woken meanwhile, and may have claimed a run.
func (m *machine) expired() {
	if m.Env.Mark != (Mark{Use: Busy}) {
		m.close(Cause{Reason: ByIdleness})
	}
}

// The teardown.

// close decides that the environment ends. The first cause stands. The teardown begins as
// soon as the action under way has returned.
func (m *machine) close(cause Cause) {
	if m.Env.Status == Live {
		m.Env.Status, m.Env.Cause = Closing, cause
		m.do(Interrupt{})
		m.mark(Mark{Use: Leaving})
	}
}

func (m *machine) tearDown() {
	if m.Env.Cause.Reason == ByCrash {
		m.begin(Killing, Kill{Crashed: true})
		return
	}
	m.announce()
	// The orders for a restart may still hold the prompt. If that cannot be passed, it goes
	// back to the thread's queue.
	var cancel Cancel
	if next, ok := m.nextOrder(); ok && m.Orders.Teardown && !m.Env.Lapsed {
		cancel.First = &next
	}
	m.begin(Cancelling, cancel)
}

// announce tells dispatch of a teardown that it did not order.
func (m *machine) announce() {
	cause := m.Env.Cause
	text := contracts.Abridge(cause.Text, 2*contracts.MaxReason)
	closing := &contracts.EnvironmentClosing{Error: text, Cause: cause.Kind}
	switch cause.Reason {
	case ByOrder:
		return
	case ByIdleness:
		closing.Reason = contracts.CloseIdle
	case ByShutdown:
		closing.Reason = contracts.CloseShutdown
	case ByFailure, ByCrash:
		closing.Reason = contracts.CloseFailure
	}
	m.do(Report{[]wire.Item{{Closing: closing, Fenced: cause.Reason == ByCrash && m.Env.Lapsed}}})
}

func (m *machine) killed(e Killed) {
	m.Env.Unproven, m.Env.Stderr, m.Env.Ended, m.Env.Replied = e.Err, e.Stderr, e.Ended, e.Replied
	// Files that may still change are not saved, nor those of an epoch that dispatch has left behind.
	if e.Err != nil || m.Orders.Epoch != m.Env.Epoch {
		m.begin(EndingGit, EndGit{Prove: e.Err == nil})
		return
	}
	save := Save{Occasion: AtTeardown, Found: m.Env.Unprompted, Hurry: m.Stage >= Ending}
	if m.Env.Cause.Reason == ByShutdown {
		save.Occasion = AtShutdown
	}
	m.begin(Saving, save)
}

func (m *machine) gitEnded(err error) {
	// Only its last output shows whether an agent that crashed had finished its turn. So the
	// crash is announced now, and after the end of that turn.
	crashed := m.Env.Cause.Reason == ByCrash
	if crashed && m.Env.Replied {
		m.do(EndTurn{Replied: true, Saved: m.Env.Saved})
		m.Env.Saved = nil
	} else {
		m.do(EndTurn{})
	}
	if crashed {
		m.announce()
	}
	m.Env.Unproven = cmp.Or(m.Env.Unproven, err)
	if m.Env.Unproven == nil {
		m.begin(Releasing, Release{m.Env.Epoch})
		return
	}
	why := fmt.Sprintf("node %s could not show that the agent is dead: %v", m.Node, m.Env.Unproven)
	m.confirm(wire.Item{Unproven: why})
}

func (m *machine) released(err error) {
	released := wire.Item{Released: &wire.Released{Stderr: m.Env.Stderr, Ended: m.Env.Ended}}
	switch {
	case err != nil:
		m.confirmed(err)
	case m.Env.Status == Closing:
		m.confirm(released)
	case m.Stage >= Ending:
		m.finishItem(false)
	default:
		report := wire.Report{Epoch: m.Item.Epoch, Number: m.Orders.Reports + 1, Items: []wire.Item{released}}
		m.begin(Confirming, Send{report})
	}
}

func (m *machine) confirm(last wire.Item) {
	m.begin(Confirming, Flush{append(slices.Clip(m.Env.Saved), last)})
}

// confirmed ends a teardown or a proof. An item is acked only if dispatch has heard that every
// process is dead. The orders must show that: at a shutdown, the report may only be in the inbox.
func (m *machine) confirmed(err error) {
	if m.Env.Status == Absent {
		m.finishItem(err == nil && m.Orders.Epoch != m.Item.Epoch)
		return
	}
	heard := err == nil && m.Env.Unproven == nil && m.Orders.Epoch != m.Env.Epoch
	for _, item := range m.Env.Held {
		m.settle(item, heard && m.Orders.Outlives(item.Work))
	}
	m.do(Mark{Use: Free})
	m.do(Dispose{})
	m.Phase, m.Env = Idle, Environment{}
}

// Proofs.

// prove speaks for a lost environment: one of an earlier incarnation, or one whose teardown
// proved nothing.
func (m *machine) prove() {
	epoch := m.Item.Epoch
	switch {
	case m.Orders.Epoch != epoch:
		m.do(RemoveRecord{epoch})
		m.finishItem(true)
	case !wire.SameFolder(m.Incarnation, m.Orders.Incarnation):
		m.do(Warn{"a lost environment has its record in another data folder: only recover can lift the quarantine", epoch})
		m.finishItem(false)
	default:
		m.begin(Proving, Prove{epoch})
	}
}

func (m *machine) proved(err error) {
	if err != nil || m.Stage >= Ending {
		m.finishItem(false)
		return
	}
	m.begin(Releasing, Release{m.Item.Epoch})
}
