package lifecycle

import (
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// Event is something that has happened to the thread: a value of one of the types in the
// two groups below.
type Event any

// These events can come in any phase.
type (
	// Delivered brings a work item.
	Delivered struct{ Item }
	// Ordered brings dispatch's latest orders. An answer to a report comes in this way too,
	// ahead of the result of the action that sent the report.
	Ordered struct{ wire.Orders }
	// Stop ends the environment with that epoch, if this node has it.
	Stop struct{ Epoch uint64 }
	// Shutdown says that the node has reached a stage.
	Shutdown struct{ Stage Stage }
	// Heartbeat gives a new value for [Environment.Lapsed].
	Heartbeat struct{ Lapsed bool }
	// Activity is what an agent does outside any run: it has subagents at work, waits for a
	// command in the background, or has begun a turn by itself.
	Activity struct{ Subagents, Background, OwnTurn bool }
	// Visit says whether a client is attached to the environment, to forward a port.
	Visit struct{ Attached bool }
	// Replied says that the agent has ended its turn.
	Replied struct{}
	// Crashed says that the agent has gone, or cannot be talked to.
	Crashed struct{ Err error }
	// Expired says that the time-out of a [Mark] is over, or that other work wants the slot.
	Expired struct{}
)

// These events are the results of slow actions.
type (
	// Done is that of any action which names no other.
	Done struct{ Err error }
	// Checked has Yield set if another node is better placed for the item.
	Checked struct {
		Err   error
		Yield bool
	}
	// Opened has the Kind of a failure, if that is known.
	Opened struct {
		Err  error
		Kind contracts.Cause
	}
	// Passed has the order that the agent was given, unless there is an error.
	Passed struct {
		Err   error
		Order wire.Order
	}
	// Saved has what dispatch should hear of a checkpoint, which may be nothing.
	Saved struct{ Items []wire.Item }
	// Killed has an error unless every process is proven dead. Replied is set if the agent's
	// output, read to its end, finishes the turn. Ended are the command lines of what it had left running.
	Killed struct {
		Err     error
		Stderr  string
		Ended   []string
		Replied bool
	}
)

// Action is something for the node to do: a value of one of the types in the two groups below.
type Action any

// These actions are done at once, in order, and have no result.
type (
	// Ack removes an item from the stream.
	Ack struct{ Item }
	// GiveBack has an item delivered again later.
	GiveBack struct{ Item }
	// Drop forgets a delivery that a later one has replaced.
	Drop struct{ Item }
	// Expect makes the link ignore orders from before a revision.
	Expect struct{ Revision uint64 }
	// Ask has the environment ask for orders.
	Ask struct{}
	// Report adds items to what the environment reports.
	Report struct{ Items []wire.Item }
	// Mark says how the thread uses its slot. It replaces any idle time-out with its own, or none.
	Mark struct {
		Use     Use
		Timeout time.Duration
	}
	// Interrupt cuts the slow action short, and all that the environment does for its agent.
	Interrupt struct{}
	// EndTurn closes the turn of a dead agent. With Replied, it reports Saved and the reply.
	EndTurn struct {
		Replied bool
		Saved   []wire.Item
	}
	// Dispose frees what is left of an environment after its teardown.
	Dispose struct{}
	// RemoveRecord removes the record of an environment that dispatch no longer waits for.
	RemoveRecord struct{ Epoch uint64 }
	// Warn tells the operator something about an epoch.
	Warn struct {
		Text  string
		Epoch uint64
	}
)

// These actions are slow. Each has one result.
type (
	// Check asks for orders on behalf of an item. Its result is [Checked].
	Check struct{ Item }
	// Reserve waits for a slot, and then for a heartbeat in good time: dispatch would abandon
	// the run of a node that it finds missing.
	Reserve struct{ Item }
	// Claim asks for a run, for the environment with that epoch or for a new one.
	Claim struct {
		Run   string
		Epoch uint64
	}
	// Open makes an environment, whose reports are numbered on from Reports. It starts the
	// agent if there is a Launch. Its result is [Opened].
	Open struct {
		Epoch, Reports uint64
		Launch         *wire.Launch
	}
	// Pass gives the agent an order that came with the state Stamp. Its result is [Passed].
	Pass struct {
		Order wire.Order
		Stamp wire.Stamp
	}
	// Save takes a checkpoint. Found marks changes that cannot be those of the run's agent,
	// and Hurry shortens the time for it. Its result is [Saved].
	Save struct {
		Occasion     Occasion
		Found, Hurry bool
	}
	// Finish closes the turn, reports Saved and the reply, and waits until dispatch has them.
	Finish struct{ Saved []wire.Item }
	// Cancel asks the agent to stop, and waits for cancel_grace at most. It passes First
	// before that, if there is one. Its result is [Passed].
	Cancel struct{ First *Pass }
	// Kill ends the agent's processes, and reads their output. Its result is [Killed].
	Kill struct{ Crashed bool }
	// EndGit kills the environment's git. Prove also shows that no filter has outlived it, which
	// is not worth the wait if the agent itself may be alive.
	EndGit struct{ Prove bool }
	// Release removes the lease and the record of an environment that is proven dead.
	Release struct{ Epoch uint64 }
	// Flush is a [Report] that waits until dispatch has it.
	Flush struct{ Items []wire.Item }
	// Prove shows from its records that a lost environment is dead, with its git.
	Prove struct{ Epoch uint64 }
	// Send sends a report for a lost environment, and waits for the answer.
	Send struct{ wire.Report }
	// DoChore saves or rewinds the folder, and reports how that went.
	DoChore struct{ wire.Chore }
	// Remove does a discard or a forget. InUse spares the attachments of a live agent.
	Remove struct {
		Item
		InUse bool
	}
)

// Use is how a thread uses its slot.
type Use string

// The uses.
const (
	Free     Use = "free"     // It has none.
	Reserved Use = "reserved" // It has no environment yet.
	Busy     Use = "busy"
	Spare    Use = "spare"   // The environment gives way to new work.
	Waiting  Use = "waiting" // It does so later, as its background commands would die with it.
	Visited  Use = "visited" // It does so last, as someone is forwarding one of its ports.
	Leaving  Use = "leaving" // It is being torn down.
)

// Occasion is why a checkpoint is taken.
type Occasion string

// The occasions.
const (
	BeforeRun  Occasion = "before-run"
	AfterRun   Occasion = "after-run"
	AtTeardown Occasion = "at-teardown"
	AtShutdown Occasion = "at-shutdown"
)
