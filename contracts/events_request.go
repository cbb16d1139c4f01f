package contracts

// RequestKind is what an agent waits for.
type RequestKind string

// The kinds of request.
const (
	KindApproval RequestKind = "approval"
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
}

// RequestRaised says that the agent waits. The request is yet to be screened.
type RequestRaised struct {
	event
	Ask
	// Wait is the node's number for the agent's open question.
	Wait uint64 `json:"wait"`
}

// RequestPending says that a request was screened and is for people to answer.
type RequestPending struct {
	event
	Ask
	// Rule is the part of the policy that sent it to people.
	Rule string `json:"rule,omitempty"`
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
