package thread

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/wire"
)

// StateVersion changes whenever a stored Family could differ from one rebuilt
// from its journal. Stored copies of another version are thrown away.
const StateVersion = 8

// Family is the state of one journal. Its fields are exported to be stored, not
// to be changed.
type Family struct {
	Ref       contracts.Ref
	Seq       uint64
	CreatedAt time.Time
	UpdatedAt time.Time
	// ActiveAt is UpdatedAt but for refusals, and for what Belay does to put the family away.
	ActiveAt time.Time

	Archived bool
	// Deleted leaves nothing but the Tombstone.
	Deleted   bool
	Tombstone contracts.ThreadDeleted

	// Threads starts with the root. It is empty until the first message.
	Threads []*Thread
	// Requests are the open ones, in the order raised.
	Requests []Request
	// Settled are the latest outcomes, to tell a late answer what it missed.
	Settled []contracts.RequestSettled
	// Stops are the unsettled ones.
	Stops     []Stop
	Schedules []Schedule

	Limits contracts.Limits
	Spent  Spent

	// The last numbers given out.
	Runs, Epochs, Asks uint64
}

// Thread is one conversation.
type Thread struct {
	// Child is empty for the root.
	Child string
	Kin
	// Children are places in Family.Threads.
	Children []int
	Setup    contracts.Setup
	Tools    []contracts.Tool
	// Owner is the thread whose workspace it works in. Only an owner has Files.
	Owner string
	Files Files
	// Node has the thread's workspace and the agent's session.
	Node      string
	Workspace string
	Session   string
	// History is the last event of the last run that reached the agent.
	History uint64
	// Inherited is the object with the conversation that a fork began with.
	Inherited string
	// Cost is the agent's latest total.
	Cost float64
	// Cause is that of the latest run, and Spawn that of a child's work for its parent.
	Cause, Spawn Cause

	Queue []Queued
	Held  bool
	// Restored is set while the hold is that of a restore. Only a person's answer passes it.
	Restored bool
	// Carried are outcomes that wait for the agent to come back from a pause.
	Carried []Carried

	Run     *Run
	LastRun string
	LastEnd contracts.RunEnded
	Env     *Env
}

// Queued is a message that waits.
type Queued struct {
	contracts.Message
	Lane     contracts.Lane
	Returned bool
}

// Run is a turn in progress.
type Run struct {
	ID string
	// Message is empty in a continuation.
	Message      string
	Phase        Phase
	DispatchedAt time.Time
	StartedAt    time.Time
	// From is the checkpoint that it found.
	From string
	// Calls are those without a result.
	Calls []Call
	// Awaits are the agent's calls that wait for tasks.
	Awaits []contracts.TaskAwaited
	// HeldBack is set if, when it began to pause, its allowed calls could not start.
	HeldBack bool
}

// Phase is how far a run has come.
type Phase uint8

// The phases, in order.
const (
	Dispatched Phase = iota // offered to the nodes
	Claimed                 // a node is starting the agent
	Prompted                // the message was delivered
)

// Call is an open tool call.
type Call struct {
	ID      string
	Kind    string
	Since   time.Time
	Running bool
	// Gate is the call's latest request, if it has made one.
	Gate wire.Outcome
}

// Carried is an outcome that is kept over a pause.
type Carried struct {
	wire.Outcome
	// Stalled is set if a run failed before the agent was told, or if no person decided
	// it after a restore. The next attempt then waits for the hold to be released.
	Stalled bool
}

// Env is an environment, from the claim that makes it until it is known dead.
type Env struct {
	Epoch       uint64
	Node        string
	Incarnation string
	Isolation   contracts.Proof
	StopTimeout time.Duration

	Ready    bool
	CanSteer bool
	Batches  bool
	// Session becomes the thread's once it has had a prompt. Until then it may
	// lack the earlier conversation.
	Session string

	// Closing is the reason for the teardown, once there is one.
	Closing   contracts.CloseReason
	ClosingAt time.Time
	Error     string
	// Lost says why the thread is quarantined.
	Lost string
	// Stopped is set once a Stop has covered it, and outlasts a Stop that fails.
	Stopped bool
	// Output is how many bytes the agent and its subagents have put out in this run.
	Output int64
	// Natives are the places in Family.Threads of its subagents, ended ones too.
	Natives []int

	// HeardAt is when the agent last did or was given anything.
	HeardAt time.Time
	// Reports is the number of the last report taken.
	Reports uint64
	// Pending are the orders that the node has not yet passed to the agent.
	Pending []wire.Order
}

// Request is an open request.
type Request struct {
	contracts.Request
	// Waiting has no Wait once the run has paused. Since is when it began.
	contracts.Waiting
	Since                     time.Time
	ParkAfter, ClosureTimeout time.Duration
}

// Stop is an unsettled Stop.
type Stop struct {
	ID    string
	Child string
	Since time.Time
	Busy  bool
	// Threads start nothing until it is decided. They are sorted.
	Threads []string
	// Epochs are the environments that it still waits for.
	Epochs []uint64
	// Proof is the weakest among those released so far.
	Proof contracts.Proof
	// Failure says why one of them was lost.
	Failure string
}

// New returns the state of a family with an empty journal.
func New(ref contracts.Ref) *Family { return &Family{Ref: ref} }

// Exists reports whether the root thread has been created, and not deleted.
func (f *Family) Exists() bool { return len(f.Threads) > 0 }

// thread returns nil for a child that the family does not have.
func (f *Family) thread(child string) *Thread {
	n := 0
	if child != "" {
		n, _ = strconv.Atoi(strings.TrimPrefix(child, childPrefix))
	}
	if n < 0 || n >= len(f.Threads) || f.Threads[n].Child != child {
		return nil
	}
	return f.Threads[n]
}

// of reports whether one of t's runs asked r. A native child asks without one.
func (r *Request) of(t *Thread) bool { return r.Child == t.Child && r.Run != "" }

func (f *Family) request(id string) *Request {
	return find(f.Requests, func(r *Request) bool { return r.ID == id })
}

// stopOn returns the first unsettled Stop that covers t.
func (f *Family) stopOn(t *Thread) *Stop {
	return find(f.Stops, func(s *Stop) bool {
		_, covers := slices.BinarySearch(s.Threads, t.Child)
		return covers && !s.decided()
	})
}

func (t *Thread) queued(id string) *Queued {
	return find(t.Queue, func(q *Queued) bool { return q.ID == id })
}

// starts reports whether a run is on its way to deliver the message id.
func (t *Thread) starts(id string) bool {
	return t.Run != nil && t.Run.Phase < Prompted && t.Run.Message == id
}

func (t *Thread) claimed() bool { return t.Run != nil && t.Run.Phase >= Claimed }

func (t *Thread) prompted() bool { return t.Run != nil && t.Run.Phase == Prompted }

// opened reports whether the agent is known to have been given the run's prompt.
func (t *Thread) opened() bool {
	return t.prompted() && !slices.ContainsFunc(t.Env.Pending, wire.Order.Opens)
}

// reached reports whether it may have been.
func (t *Thread) reached() bool { return t.opened() || t.prompted() && t.quarantined() }

func (t *Thread) closing() bool { return t.Env != nil && t.Env.Closing != "" }

func (t *Thread) quarantined() bool { return t.Env != nil && t.Env.Lost != "" }

// calls returns the open calls of a run or, without one, of t's life as a native child.
func (t *Thread) calls(run string) *[]Call {
	if run == "" {
		return &t.Calls
	}
	return &t.Run.Calls
}

func (t *Thread) call(run, id string) *Call {
	return find(*t.calls(run), func(c *Call) bool { return c.ID == id })
}

func find[T any](items []T, match func(*T) bool) *T {
	for i := range items {
		if match(&items[i]) {
			return &items[i]
		}
	}
	return nil
}

// clone copies everything that apply changes in place.
func (f *Family) clone() *Family {
	next := *f
	next.Requests = slices.Clone(f.Requests)
	next.Settled = slices.Clone(f.Settled)
	next.Schedules = slices.Clone(f.Schedules)
	next.Stops = slices.Clone(f.Stops)
	for i := range next.Stops {
		next.Stops[i].Epochs = slices.Clone(next.Stops[i].Epochs)
	}
	next.Threads = slices.Clone(f.Threads)
	for i, old := range f.Threads {
		t := *old
		t.Queue, t.Carried, t.Calls = slices.Clone(t.Queue), slices.Clone(t.Carried), slices.Clone(t.Calls)
		t.Files.Left = slices.Clone(t.Files.Left)
		if t.Run != nil {
			t.Run = new(*t.Run)
			t.Run.Calls, t.Run.Awaits = slices.Clone(t.Run.Calls), slices.Clone(t.Run.Awaits)
		}
		if t.Env != nil {
			t.Env = new(*t.Env)
			t.Env.Pending = slices.Clone(t.Env.Pending)
		}
		next.Threads[i] = &t
	}
	return &next
}
