package contracts

import "time"

// RequestKind is what an agent waits for.
type RequestKind string

// The kinds of request.
const (
	KindApproval RequestKind = "approval"
	// KindQuestion has the question as its title.
	KindQuestion RequestKind = "question"
	// KindTool is a call of one of the thread's own tools.
	KindTool RequestKind = "tool"
)

// Ask is what a request asks.
type Ask struct {
	// ID is q1, q2, … through the family.
	ID   string      `json:"request"`
	Kind RequestKind `json:"kind"`
	Call string      `json:"call,omitempty"`
	// ToolKind is the kind of the call.
	ToolKind string `json:"tool_kind,omitempty"`
	Action
	// Schema is the JSON Schema for the value that answers a question or a tool.
	Schema Value `json:"schema,omitempty"`
	// Fingerprint is the same for the identical call, whenever and in whichever
	// workspace it is made. It is empty if a part of the call is unknown.
	Fingerprint string `json:"fingerprint,omitempty"`
}

// RequestRaised says that the agent waits. The request is yet to be screened.
type RequestRaised struct {
	event
	Ask
	Waiting
}

// Waiting ties a request to the agent's process.
type Waiting struct {
	// Wait is the node's number for it, or 0 if the process no longer waits.
	Wait uint64 `json:"wait"`
	// PatienceMS is how long the agent will wait, if it has a limit.
	PatienceMS int64 `json:"patience_ms,omitempty"`
}

// RequestRepeated says that after a pause, the agent asks the same again. If the
// request is settled, this uses up its outcome.
type RequestRepeated struct {
	event
	Request string `json:"request"`
	Call    string `json:"call,omitempty"`
	Waiting
}

// RequestDropped says that a request's outcome will not be used: it never reached
// the agent, or it was kept over a pause for a call that was not made again.
type RequestDropped struct {
	event
	Request string `json:"request"`
	Reason  string `json:"reason"`
}

// RequestPending says that a request was screened and is for people to answer.
type RequestPending struct {
	event
	Ask
	// Rule is the part of the policy that sent it to people.
	Rule string `json:"rule,omitempty"`
	// Reason says why, if that is not plain from the rule.
	Reason    string    `json:"reason,omitempty"`
	ExpiresAt time.Time `json:"expires_at"`
	// ParkAfterMS is how long the run waits before it pauses, and
	// ClosureTimeoutMS how much longer for calls that are still working.
	ParkAfterMS      int64 `json:"park_after_ms"`
	ClosureTimeoutMS int64 `json:"closure_timeout_ms"`
}

// RequestSettled is the one outcome of a request.
type RequestSettled struct {
	event
	Request string         `json:"request"`
	Outcome RequestOutcome `json:"outcome"`
	// By is the actor who decided, or ByPolicy. It is empty if no one did.
	By     string `json:"by,omitempty"`
	Rule   string `json:"rule,omitempty"`
	Reason string `json:"reason,omitempty"`
	Value  Value  `json:"value,omitempty"`
	// Grant is set if the decision is to be remembered.
	Grant *Grant `json:"grant,omitempty"`
}

// Who settled a request, when it was no named actor.
const (
	ByPolicy    = "policy"
	ByAnonymous = "anonymous"
)

// RequestOutcome is how a request was settled.
type RequestOutcome string

// The outcomes of a request.
const (
	RequestAllowed   RequestOutcome = "allowed"
	RequestDenied    RequestOutcome = "denied"
	RequestAnswered  RequestOutcome = "answered"
	RequestCancelled RequestOutcome = "cancelled"
	RequestExpired   RequestOutcome = "expired"
)
