package contracts

import "time"

// ThreadCreated is the first event of a thread.
type ThreadCreated struct {
	event
	Setup
	Plan bool `json:"plan,omitempty"`
	// Untitled is set if Title is only the start of the first message. The agent may then give one.
	Untitled bool       `json:"untitled,omitempty"`
	Tools    []Tool     `json:"tools,omitempty"`
	Fork     *ForkPoint `json:"fork,omitempty"`
}

// ThreadQuarantined says that an environment could not be shown to be dead.
// Nothing runs on the thread until it is, or an operator says so.
type ThreadQuarantined struct {
	event
	Node   string `json:"node"`
	Epoch  uint64 `json:"epoch"`
	Detail string `json:"detail"`
}

// ThreadRecovered lifts a quarantine.
type ThreadRecovered struct {
	event
	Epoch uint64 `json:"epoch"`
	// Proof is ProofOperator after a recover command.
	Proof Proof `json:"proof"`
	// LeftNode is the node that the thread gives up, because it was gone. Lost then
	// says what stays behind there.
	LeftNode string `json:"left_node,omitempty"`
	Lost     string `json:"lost,omitempty"`
}

// ThreadRestored says that the journal came from a backup. The events just before it
// have abandoned the runs, dropped the carried decisions and held the queues.
type ThreadRestored struct {
	event
	// From is when the backup was taken. What happened to the thread after that is lost.
	From time.Time `json:"from"`
}

// ThreadSlept says that the whole deployment stood still, as under `belay up` on a laptop
// that sleeps. Pending requests expire that much later, and the time counts against no limit.
type ThreadSlept struct {
	event
	SleptMS int64 `json:"slept_ms"`
}

// Message is input for the agent.
type Message struct {
	// ID is the id of the send that brought it.
	ID          string       `json:"message"`
	Text        string       `json:"text"`
	Attachments []Attachment `json:"attachments,omitempty"`
	Origin      Origin       `json:"origin,omitempty"`
	// Results are the tasks whose results a wake-up brings.
	Results []string `json:"results,omitempty"`
	// Choice takes effect when the message starts its run, and stays.
	Choice *Choice `json:"choice,omitempty"`
	// Unprompted is set if the message stands for a turn that the agent began by itself.
	// The agent is not given its text.
	Unprompted bool `json:"unprompted,omitempty"`
	// Continues is the run that a usage limit ended, if Belay sent this to go on with it.
	Continues string `json:"continues,omitempty"`
	// Traceparent is the HeaderTraceparent of the command that brought it.
	Traceparent string `json:"traceparent,omitempty"`
}

// Lane marks a queued message that goes ahead of the others, through a hold too.
type Lane string

// The lanes.
const (
	// LaneSteer steers as soon as that is possible.
	LaneSteer Lane = "steer"
	// LaneRestart restarts as soon as that is possible.
	LaneRestart Lane = "restart"
	// LaneNext starts the next run, and interrupts nothing.
	LaneNext Lane = "next"
)

// MessageQueued accepts a message.
type MessageQueued struct {
	event
	Message
	Lane Lane `json:"lane,omitempty"`
}

// MessageDelivered takes a message out of the queue and gives it to the agent.
type MessageDelivered struct {
	event
	Message
	// Steer is set if the message joins a run that is under way.
	Steer bool `json:"steer,omitempty"`
}

// MessageReturned puts a delivered message back at the head of the queue,
// because the agent declined it or is known not to have received it.
type MessageReturned struct {
	event
	Message
	Lane Lane `json:"lane,omitempty"`
}

// MessageEdited gives a queued message new text.
type MessageEdited struct {
	event
	Message
}

// MessageMoved gives a queued message a new place: in a lane, or before another
// message, or with neither, last.
type MessageMoved struct {
	event
	Message
	Before string `json:"before,omitempty"`
	Lane   Lane   `json:"lane,omitempty"`
}

// MessageRemoved takes a message out of the queue for good.
type MessageRemoved struct {
	event
	Message
}

// QueueHeld keeps queued messages from starting, and empties the lanes. A thread that
// was to go on after a usage limit no longer will.
type QueueHeld struct {
	event
	// Reason is set if neither a Stop nor a failure caused it.
	Reason string `json:"reason,omitempty"`
}

// QueueResumed releases the hold, and ends a wait for a usage limit.
type QueueResumed struct{ event }

// CommandRefused records a refusal. It changes nothing.
type CommandRefused struct {
	event
	ID     string `json:"id"`
	Verb   Verb   `json:"verb"`
	Code   Code   `json:"code"`
	Detail string `json:"detail"`
}
