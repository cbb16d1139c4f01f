package contracts

import "time"

// Scope is how far a decision is remembered.
type Scope string

// The scopes.
const (
	ScopeThread  Scope = "thread"
	ScopeProject Scope = "project"
)

// Grant is a remembered decision. It covers one exact call by one agent.
type Grant struct {
	ID       string   `json:"grant"`
	Decision Decision `json:"decision"`
	Scope    Scope    `json:"scope"`
	// Ref and Request say where it was given.
	Ref
	Request  string `json:"request"`
	Agent    string `json:"agent"`
	ToolKind string `json:"tool_kind,omitempty"`
	// Title is the call's command, or else its title.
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

// Revocation is the body of VerbRevoke, which answers with the Grant.
type Revocation struct {
	Grant string `json:"grant"`
	Actor string `json:"actor,omitempty"`
}

// PolicyStatus answers VerbPolicy, for the replica that got the question.
type PolicyStatus struct {
	// Rules counts those in force, which were read at LoadedAt.
	Rules    int       `json:"rules"`
	Default  string    `json:"default"`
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
}

// AuditPage answers VerbAudit, oldest first.
type AuditPage struct {
	Entries []AuditEntry `json:"entries"`
	Next    string       `json:"next,omitempty"`
}
