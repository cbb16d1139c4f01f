package contracts

import "regexp"

// SessionSaved says that the store has a copy of the agent's own session, from which it can
// resume elsewhere. It comes before the end of a run, and at a teardown.
type SessionSaved struct {
	event
	Session string `json:"session"`
	// Copy is stored as the object `<thread>/sessions/<copy>`, and may rest on earlier ones.
	Copy string `json:"copy"`
}

// SavedSession is an agent's session at one point of its thread.
type SavedSession struct {
	Session string `json:"session"`
	// Copy is that of a SessionSaved. A redaction removes all that its thread has.
	Copy string `json:"copy"`
	// Agent, Model and Effort were the thread's then.
	Agent  string `json:"agent"`
	Model  string `json:"model,omitempty"`
	Effort string `json:"effort,omitempty"`
	// Tokens and Cost are the session's totals so far, from which its agent counts on.
	Tokens Usage   `json:"tokens,omitempty,omitzero"`
	Cost   float64 `json:"cost,omitempty"`
}

// SessionObject names a copy of a session in the project's BlobBucket.
func SessionObject(thread, id string) string { return thread + "/sessions/" + id }

var sessionCopy = regexp.MustCompile(`^[0-9a-f]{64}$`)

// IsSessionCopy reports whether id has the form of a SessionSaved's Copy.
func IsSessionCopy(id string) bool { return sessionCopy.MatchString(id) }
