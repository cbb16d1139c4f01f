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
	// Pull is the length of one pull from a consumer, and so how long a lost one goes unnoticed.
	Pull = 2 * time.Second
	// Poll is the time between two readings of a bucket by a node, which may not watch one.
	Poll = time.Second
	// StaleRead outlasts a server that answers reads without knowing that it has lost the lead.
	StaleRead = 4 * time.Second
	// LossReach is how far back the services look for lost writes when they connect. By
	// default, nats-server syncs every two minutes.
	LossReach = 10 * time.Minute
)

// Trying again.
const (
	// RetryFirst is the pause after a first failure. It doubles with each further one.
	RetryFirst = 20 * time.Millisecond
	// RetryLongest is where that doubling ends.
	RetryLongest = time.Second
	// RetryJitter is the most by which chance makes the longest pause shorter or longer. The
	// others vary by the same share.
	RetryJitter = 250 * time.Millisecond
	// ReconnectWait is the pause between two attempts to reach NATS.
	ReconnectWait = 200 * time.Millisecond
	// ReconnectJitter is the most that chance adds to that pause.
	ReconnectJitter = 100 * time.Millisecond
)

// LinkPatience is the time between a service's pings, and how long it waits for a new connection.
func LinkPatience(nodeTTL time.Duration) time.Duration {
	return min(max(nodeTTL/10, 500*time.Millisecond), 2*time.Second)
}

// Reminder is how often the holder of a queue's item tells the server that it is still at work.
func Reminder(ackWait time.Duration) time.Duration { return ackWait / 3 }

// Health.
const (
	// Probe is how long dispatch tries whether the store takes writes.
	Probe = 3 * time.Second
	// AskHealth is how long others wait for its finding.
	AskHealth = 4 * time.Second
)

// Objects.
const (
	// ObjectGrace is how long an object is kept though nothing refers to it.
	ObjectGrace = 24 * time.Hour
	// LongestUpload is the age at which an upload fails, as its first parts could soon be swept.
	LongestUpload = 12 * time.Hour
	// FreshCopy is the age up to which a fork counts on an object that an earlier try has copied.
	FreshCopy = 3 * time.Minute
	// TransferStall is how long one request of an upload or a download is repeated.
	TransferStall = 15 * time.Second
)

// Forwarding a port.
const (
	// ForwardHold is the longest that a node keeps a request of `belay forward` which has to wait.
	ForwardHold = 2 * time.Second
	// ForwardLease is how long a client that has gone silent still keeps an environment from idling.
	ForwardLease = 10 * time.Second
)

// Approval.
const (
	// ScreenAckWait is how long a request waits for a replica of approval that took it and died.
	ScreenAckWait = 3 * time.Second
)

// What `belay verify` allows by default.
const (
	// VerifyGrace is how long a bucket or a queue may lag behind its journal.
	VerifyGrace = 15 * time.Second
	// VerifyOverdue is how long a screening may take, or a Stop beyond stop_timeout.
	VerifyOverdue = 2 * time.Minute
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
	// HearAfterStart is how long a dispatch that has started gives the nodes to reconnect, renew
	// their heartbeats and repeat their reports, before it takes their silence for death.
	HearAfterStart = 4 * time.Second
	// HearAfterOutage is the same, after it has failed to read the heartbeats for longer than Freeze.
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
