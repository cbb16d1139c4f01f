package thread

import (
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// Thread is one conversation.
type Thread struct {
	// Child is empty for the root.
	Child string
	Kin
	// Children are places in Family.Threads.
	Children []int
	Setup    contracts.Setup
	Plan     bool
	// Worked are the settings of the last run that the agent took.
	Worked contracts.Settings
	Former Former
	// Untitled is set if the agent may give the thread its title.
	Untitled bool
	Offer    *contracts.Offer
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
	// Cost is the latest total that the agent gave for its session.
	Cost float64
	// Tokens are those that it has reported for that session.
	Tokens contracts.Usage
	// Cause is that of the latest run, and Spawn that of a child's work for its parent.
	Cause, Spawn Cause

	Queue []Queued
	Held  bool
	// Restored is set while the hold is that of a restore. Only a person's answer passes it.
	Restored bool
	// ResumesAt is set while the thread waits out the usage limit that ended the run
	// Interrupted. Resumes counts such waits in a row.
	ResumesAt   time.Time
	Interrupted string
	Resumes     int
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
	// QueuedAt is zero once it has been moved or returned.
	QueuedAt time.Time
}

// Run is a turn in progress.
type Run struct {
	ID string
	// Message is empty in a continuation.
	Message      string
	Unprompted   bool
	Phase        Phase
	DispatchedAt time.Time
	// StartedAt is moved on by each sleep, as are the times of its environment.
	StartedAt time.Time
	// From is the checkpoint that it found.
	From string
	// Calls are those without a result.
	Calls []Call
	// Awaits are the agent's calls that wait for tasks.
	Awaits []contracts.TaskAwaited
	// HeldBack is set if, when it began to pause, its allowed calls could not start.
	HeldBack bool
	// Steered is set once a steer was delivered. An agent that was in a turn of its own may
	// have read that, and never got to the prompt.
	Steered bool
	// Waiting is set while the agent waits on its model.
	Waiting *contracts.ModelWaiting
	Usage   contracts.Usage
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

func (t *Thread) inDir() bool { return t.Setup.Workspace.Dir != "" }

// retell drops the agent's session, which knows of files or turns that are gone. The
// next agent gets the conversation up to the event seq as a transcript.
func (t *Thread) retell(seq uint64) {
	t.Session, t.Former = "", Former{}
	if t.History > 0 {
		t.History = seq
	}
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

// gotPrompt reports whether the agent is known to have been given the run's prompt.
func (t *Thread) gotPrompt() bool {
	return t.prompted() && !slices.ContainsFunc(t.Env.Pending, wire.Order.Opens)
}

// mayHaveGotPrompt is also true if the node was lost before it could say.
func (t *Thread) mayHaveGotPrompt() bool { return t.gotPrompt() || t.prompted() && t.quarantined() }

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
