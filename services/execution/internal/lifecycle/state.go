// Package lifecycle decides all that a node does for one thread. It has no clock, broker,
// process or goroutine: [Step] takes an [Event], and returns the [Action]s that follow.
//
// At most one slow action is under way, and the [Phase] says which. Its result comes back
// as an event, also after an [Interrupt]. A thread goes through the phases like this:
//
//	a cold run   Idle, [Checking], Reserving, Claiming, Opening, and then as a run
//	a warm run   Warm, Claiming, and then as a run
//	a run        Starting, Running and Passing in turns, Finishing, Reporting, Warm
//	a teardown   Cancelling, Killing, Saving, EndingGit, Releasing, Confirming, Idle
//	a proof      Idle, Checking, Proving, Releasing, Confirming, Idle
//	a chore      Idle or Warm, Checking, Chore, and back
//
// Whatever ends an environment, be it a Stop, a crash or a shutdown, interrupts the action
// under way, and the one teardown follows. Killing never waits for NATS. Only the report
// of it does, and after that the ack. The transcripts in testdata show each case.
package lifecycle

import (
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// Phase is what the node is doing for the thread.
type Phase string

// The phases. In the first three, no action is under way.
const (
	Idle    Phase = "idle"    // There is no environment, and nothing to do.
	Warm    Phase = "warm"    // The agent waits for its next run.
	Running Phase = "running" // The agent has a run.

	Checking  Phase = "checking"  // Dispatch is asked whether a work item is still needed.
	Reserving Phase = "reserving" // A new environment waits for a slot.
	Claiming  Phase = "claiming"  // Dispatch is asked for a run.
	Opening   Phase = "opening"   // The workspace is made, and the agent started.
	Starting  Phase = "starting"  // What has changed since the last run is saved.
	Passing   Phase = "passing"   // An order goes to the agent during a run.
	Answering Phase = "answering" // An answer goes to a subagent between runs.
	Finishing Phase = "finishing" // The agent has replied, and its files are saved.
	Reporting Phase = "reporting" // The end of the run is on its way to dispatch.

	Cancelling Phase = "cancelling" // The agent has its chance to stop by itself.
	Killing    Phase = "killing"    // Its processes are killed.
	Saving     Phase = "saving"     // The last checkpoint is taken.
	EndingGit  Phase = "ending-git" // The git that took it is killed too.
	Releasing  Phase = "releasing"  // The lease is removed.
	Confirming Phase = "confirming" // The release is on its way to dispatch.

	Proving  Phase = "proving"  // The records of a lost environment are read.
	Chore    Phase = "chore"    // The folder is saved or rewound.
	Removing Phase = "removing" // Folders or sessions are removed.
)

// Stage is how far the node's shutdown has got.
type Stage int

// The stages, in order.
const (
	Serving  Stage = iota
	Draining       // Runs in progress may finish, and start tasks.
	Ending         // Every environment is torn down.
	GivingUp       // Nothing waits for dispatch's answer any more.
)

// State is all that the node knows of one thread. It begins with the first three fields
// set, and the phase [Idle].
type State struct {
	Node, Incarnation string
	IdleTimeout       time.Duration

	Phase Phase
	Stage Stage
	// Orders are dispatch's latest.
	Orders wire.Orders
	// Queue has the work items that wait until the thread is Idle or Warm.
	Queue []Item
	// Item is the one that is being worked on.
	Item Item
	// Claim is the run that is being claimed, and Stopped an epoch that a Stop has named meanwhile.
	Claim   string
	Stopped uint64
	Env     Environment
}

// Item is one delivery of a work item.
type Item struct {
	wire.Work
	// ID tells it from other deliveries of the same work.
	ID          uint64
	Redelivered bool
}

// Status says whether the thread has an environment on this node.
type Status int

// An environment is Closing from the moment that its end is decided.
const (
	Absent Status = iota
	Live
	Closing
)

// Environment is an agent's process tree, from the claim to the release.
type Environment struct {
	Status Status
	Epoch  uint64
	// Opener is the work that it was opened for, and Held the items that stay unacked with it.
	Opener wire.Work
	Held   []Item
	// Mark is the last that was made.
	Mark     Mark
	Activity Activity
	Visit    Visit
	// Lapsed is set if a heartbeat has come too late since the agent started. Its shim has
	// then killed it, or is about to.
	Lapsed bool

	// Passed is the last order that the agent was given.
	Passed uint64
	// Unprompted is set from the claim of a run until the agent has its prompt.
	Unprompted bool
	// Replied is set from the agent's reply until that is reported.
	Replied bool

	// The rest is for the teardown: why it began, and what its steps have found.
	Cause    Cause
	Stderr   string
	Ended    []string
	Saved    []wire.Item
	Unproven error
}

// Cause is why an environment closes.
type Cause struct {
	Reason Reason
	// Text is for the user, and Kind classifies a failure if that is possible.
	Text string
	Kind contracts.Cause
}

// Reason is the kind of a Cause.
type Reason int

// The reasons.
const (
	ByOrder Reason = iota
	ByIdleness
	ByShutdown
	ByFailure // The agent could not be started, or be given an order.
	ByCrash   // The agent went away by itself.
)
