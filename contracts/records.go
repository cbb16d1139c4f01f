package contracts

import "time"

// Node describes an execution service, in BucketNodes and BucketRoster.
type Node struct {
	Name string `json:"node"`
	// Incarnation is new each time that the service starts.
	Incarnation     string      `json:"incarnation"`
	Pool            string      `json:"pool"`
	Isolation       Proof       `json:"isolation"`
	Environments    int         `json:"environments"`
	MaxEnvironments int         `json:"max_environments"`
	Agents          []AgentInfo `json:"agents"`
	StartedAt       time.Time   `json:"started_at"`
	// Draining is set while it takes no new threads.
	Draining bool `json:"draining,omitempty"`
}

// AgentInfo describes an agent that a node is set up for.
type AgentInfo struct {
	Name   string `json:"name"`
	Preset string `json:"preset,omitempty"`
	Model  string `json:"model,omitempty"`
	// Problem says what to install if the node cannot start the agent.
	Problem string `json:"problem,omitempty"`
}

// Lease is the sole right to have an environment for a thread. It never
// expires: only proof of a teardown, or an operator, removes it.
type Lease struct {
	Node        string    `json:"node"`
	Incarnation string    `json:"incarnation"`
	Epoch       uint64    `json:"epoch"`
	Since       time.Time `json:"since"`
}

// StopMarker stands for as long as a Stop waits for an environment.
type StopMarker struct {
	Ref
	Child string `json:"child,omitempty"`
	// Stop is the first Stop that waits.
	Stop  string    `json:"stop"`
	Run   string    `json:"run,omitempty"`
	Node  string    `json:"node"`
	Epoch uint64    `json:"epoch"`
	Since time.Time `json:"since"`
}
