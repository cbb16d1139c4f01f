package contracts

import (
	"time"
)

// RequestKind is what an agent waits for.
type RequestKind string

// The kinds of request.
const (
	KindApproval RequestKind = "approval"
	// KindQuestion is a question for a person, which the title holds.
	KindQuestion RequestKind = "question"
	// KindTool is a call of one of the thread's own tools.
	KindTool RequestKind = "tool"
)

// Ask is what a request asks.
type Ask struct {
	// ID is `q1`, `q2`, … through the family.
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
	// Shell is set on the approvals of an agent of the `shell` preset, whatever its name.
	Shell bool `json:"shell,omitempty"`
}

// RequestRaised says that the agent waits. The request is yet to be screened. One for
// a host can also come before the agent has started, or between runs, and can outlast its run.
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
// request is settled, this uses up its outcome. For a host it says that a connection
// of the run waits again or, with the Wait 0, that the last has given up.
type RequestRepeated struct {
	event
	Request string `json:"request"`
	Call    string `json:"call,omitempty"`
	Waiting
}

// RequestDropped says that a request's outcome will not be used: a crash or a Stop kept it
// from the agent, or it was kept over a pause for a call that was not made again.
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
	// Prefix is the start of the command, such as `go test`, if an answer may allow all that start so.
	Prefix string `json:"prefix,omitempty"`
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
	// By is the actor who decided, ByAnonymous if the answer named none, or ByPolicy. It is empty if no one did.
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

// Decision is the answer to an approval.
type Decision string

// The decisions.
const (
	Allow Decision = "allow"
	Deny  Decision = "deny"
)

// Scope is how far a decision is remembered.
type Scope string

// The scopes.
const (
	ScopeThread  Scope = "thread"
	ScopeProject Scope = "project"
)

// Grant is a remembered decision. It covers one exact call by one agent, or a host, or the
// commands that have a prefix.
type Grant struct {
	ID       string   `json:"grant"`
	Decision Decision `json:"decision"`
	Scope    Scope    `json:"scope"`
	// Ref and Request say where it was given.
	Ref
	Request  string `json:"request"`
	Agent    string `json:"agent"`
	ToolKind string `json:"tool_kind,omitempty"`
	// Prefix is set if it covers the commands that start so, and Host if it covers that host.
	Prefix string `json:"prefix,omitempty"`
	Host   string `json:"host,omitempty"`
	// Title is the prefix and an ellipsis, or the call's command, or else its title.
	Title       string    `json:"title"`
	Fingerprint string    `json:"fingerprint"`
	By          string    `json:"by"`
	GrantedAt   time.Time `json:"granted_at"`
	RevokedBy   string    `json:"revoked_by,omitempty"`
	RevokedAt   time.Time `json:"revoked_at,omitempty,omitzero"`
}

// GrantsQuery is the body of VerbGrants.
type GrantsQuery struct {
	ListQuery
	// Revoked includes the grants that no longer count.
	Revoked bool `json:"revoked,omitempty"`
}

// GrantPage answers VerbGrants, oldest first.
type GrantPage struct {
	Grants []Grant `json:"grants"`
	Next   string  `json:"next,omitempty"`
}

// Revocation is the body of VerbRevoke, which answers with the grant.
type Revocation struct {
	Grant string `json:"grant"`
	Actor string `json:"actor,omitempty"`
}

// PolicyStatus answers VerbPolicy, for the replica that got the question.
type PolicyStatus struct {
	// Rules is the number of rules in force.
	Rules   int    `json:"rules"`
	Default string `json:"default"`
	// LoadedAt is when the rules were read.
	LoadedAt time.Time `json:"loaded_at"`
	// Error says why the file as it is now is not in force.
	Error string `json:"error,omitempty"`
}

// AuditQuery is the body of VerbAudit.
type AuditQuery struct {
	ListQuery
	Thread string    `json:"thread,omitempty"`
	Since  time.Time `json:"since,omitempty,omitzero"`
}

// AuditEntry is one settled request.
type AuditEntry struct {
	Time   time.Time `json:"time"`
	Thread string    `json:"thread"`
	Child  string    `json:"child,omitempty"`
	Seq    uint64    `json:"seq"`
	Agent  string    `json:"agent"`
	Ask
	Outcome RequestOutcome `json:"outcome"`
	// By is empty if no one decided, as when the request expired.
	By     string `json:"by,omitempty"`
	Rule   string `json:"rule,omitempty"`
	Reason string `json:"reason,omitempty"`
	// Grant is the id of the grant that the answer made.
	Grant string `json:"grant,omitempty"`
	// Prefix is set if that grant allows every command that starts so.
	Prefix string `json:"prefix,omitempty"`
}

// AuditPage answers VerbAudit, oldest first.
type AuditPage struct {
	Entries []AuditEntry `json:"entries"`
	Next    string       `json:"next,omitempty"`
}
