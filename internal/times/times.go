// Package times has every duration that one part of Belay relies on another to keep.
// Its test states how they must relate. A time that concerns one part alone, such as
// how often a page is drawn, stays in that part.
package times

import "time"

// Talking to NATS.
const (
	// Exchange bounds one exchange with the server.
	Exchange = 5 * time.Second
	// Repeat is how long a request to dispatch waits for its answer before it is sent again.
	Repeat = 500 * time.Millisecond
	// StaleRead outlasts a server that answers reads without knowing that it has lost the lead.
	StaleRead = 4 * time.Second
	// LossReach is how far back the services look for lost writes when they connect. By
	// default, nats-server syncs every two minutes.
	LossReach = 10 * time.Minute
)

// Replicas of dispatch.
const (
	// ReplicaBeat is the time between two heartbeats of a replica.
	ReplicaBeat = 500 * time.Millisecond
	// Failover is the longest that a family waits for a replica that has fallen silent.
	Failover = 4 * ReplicaBeat
	// LateCommit is how long a dead replica's last commit may still be on its way, as
	// when the journals' stream elects a leader.
	LateCommit = 3 * Exchange
	// Freeze is the longest that a replica may stand still, or fail to read the nodes'
	// heartbeats, and still trust what it sees afterwards.
	Freeze = 2 * time.Second
)

// Dispatch watching the nodes.
const (
	// Sweep is the time between two looks at the nodes' heartbeats and drains.
	Sweep = 500 * time.Millisecond
	// TickAgain is how long a tick has to take effect before another follows.
	TickAgain = 5 * time.Second
	// HearAfterStart and HearAfterOutage give the nodes time to reconnect, renew their
	// heartbeats and repeat their reports, before dispatch takes their silence for death.
	HearAfterStart  = 4 * time.Second
	HearAfterOutage = 8 * time.Second
)

// Nodes.
const (
	// WorkAckWait is how long a work item stays with a node that has died.
	WorkAckWait = 6 * time.Second
	// RememberEpoch is how long a node remembers an environment that has ended, so that
	// orders from a stale read cannot bring it back.
	RememberEpoch = time.Minute
)

// Renewal is the time between two heartbeats of a node with a time to live.
func Renewal(nodeTTL time.Duration) time.Duration { return nodeTTL / 12 }

// ShimPatience is how long a shim waits for a heartbeat before it kills its tree. The
// rest of the time to live is for the killing.
func ShimPatience(nodeTTL time.Duration) time.Duration { return nodeTTL * 4 / 5 }

// AskForOrders is how long an environment goes without an answer before it asks for orders
// that may have been lost. It leaves a teardown most of its time.
func AskForOrders(stopTimeout time.Duration) time.Duration { return min(10*time.Second, stopTimeout/3) }
