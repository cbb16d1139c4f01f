package times_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/times"
)

// relation says that one time must be shorter than another, and what would go wrong otherwise.
type relation struct {
	name            string
	shorter, longer time.Duration
	otherwise       string
}

// atMost as a relation's longer side lets the two be equal.
func atMost(d time.Duration) time.Duration { return d + 1 }

func hold(t *testing.T, relations []relation) {
	t.Helper()
	for _, r := range relations {
		t.Run(r.name, func(t *testing.T) { require.Less(t, r.shorter, r.longer, "so %s", r.otherwise) })
	}
}

// The figures of others, and those that the docs promise.
const (
	serverSync      = 2 * time.Minute // nats-server's default sync_interval.
	readinessProbe  = 5 * time.Second // timeoutSeconds in the Helm chart.
	unansweredPings = 3               // nats.go gives a link up at this ping.
	longestChain    = 200             // So many checkpoints can lie behind one.

	promisedFailover = 5 * time.Second
	// From this node_ttl on, an outage of half of it costs no run.
	leastSafeTTL = 5 * time.Second
)

const longestRetry = times.RetryLongest + times.RetryJitter

// reconnection is the longest that a service takes to be back once NATS is: one silent attempt, and a pause.
func reconnection(nodeTTL time.Duration) time.Duration {
	return times.LinkPatience(nodeTTL) + times.ReconnectWait + times.ReconnectJitter
}

func TestRequests(t *testing.T) {
	hold(t, []relation{
		{
			"a request outlasts a failover", times.Failover + times.Repeat, times.Exchange,
			"the replica that takes over gets no copy, and each report takes the slow way through the inbox",
		},
		{
			"a forward outlasts the loss of one request", times.ForwardHold + times.Exchange + times.Repeat, times.ForwardLease,
			"an environment that is in use idles before its client has attached again",
		},
		{
			"a lost pull is noticed within an exchange", times.Pull, times.Exchange,
			"an item that a sender has stored waits longer than its sender does",
		},
		{
			"a transfer outlasts a lost answer and a stale read", times.Exchange + longestRetry + times.StaleRead, times.TransferStall,
			"an election fails the upload of a checkpoint",
		},
		{
			"lost writes are looked for beyond the server's sync", serverSync + times.LateCommit, times.LossReach,
			"a power cut loses commits that no one looks for",
		},
		{
			"health is found before its asker gives up", times.Probe, times.AskHealth,
			"a store that hangs looks like a dispatch that is away, and every service stays ready",
		},
		{
			"health is asked within a readiness probe", times.AskHealth, readinessProbe,
			"a service is taken out of work only because dispatch is slow",
		},
	})
}

func TestReplicas(t *testing.T) {
	hold(t, []relation{
		{
			"one lost heartbeat is no death", 3 * times.ReplicaBeat, times.Failover,
			"families move between replicas that are both at work",
		},
		{
			"a freeze is noticed no later than a failover", times.Freeze, atMost(times.Failover),
			"a replica that has been replaced decides the requests that waited meanwhile",
		},
		{
			"a failover is as quick as promised", times.Failover + times.Pull + times.Repeat, promisedFailover,
			"the guarantees promise more than a lost pull and a repeat allow",
		},
		{
			"the second survey follows the last commit", times.Exchange + times.StaleRead, times.LateCommit,
			"a dead replica's last commit never gets its effects",
		},
	})
}

func TestWatchingTheNodes(t *testing.T) {
	hold(t, []relation{
		{
			"one slow sweep is no outage", 2 * times.Sweep, times.Freeze,
			"dispatch never trusts the heartbeats, and no dead node is noticed",
		},
		{
			"a tick has time to take effect", times.Exchange, atMost(times.TickAgain),
			"ticks pile up for a family whose commit is slow",
		},
		{
			"an outage earns more time than a start", times.HearAfterStart, times.HearAfterOutage,
			"nodes that must also reconnect get less time than those that need not",
		},
		{
			"a node remembers an epoch for longer than orders can be stale", times.StaleRead + times.LateCommit, times.RememberEpoch,
			"late orders bring back an environment that has ended",
		},
	})
}

func TestObjects(t *testing.T) {
	hold(t, []relation{
		{
			"an upload ends before its first part is swept", times.LongestUpload + times.TransferStall, times.ObjectGrace,
			"an object is described that lacks its start",
		},
		{
			"a fork's oldest copy outlasts the fork", longestChain*times.FreshCopy + times.LongestUpload, times.ObjectGrace,
			"the sweep takes a checkpoint that a new thread is about to need: each in a chain can be FreshCopy older than the next",
		},
	})
}

func TestTheAuditor(t *testing.T) {
	hold(t, []relation{
		{
			"an effect may wait for a failover", times.Failover + times.Exchange + longestRetry, times.VerifyGrace,
			"the death of a replica is reported as a violation",
		},
		{
			"an effect may wait for the second survey", times.LateCommit, atMost(times.VerifyGrace),
			"a dead replica's last commit is reported as a violation",
		},
		{
			"a screening may outlast a replica of each service",
			times.ScreenAckWait + times.Pull + times.Failover + 2*times.Exchange, times.VerifyOverdue,
			"a request that is about to be screened is reported as overdue",
		},
	})
}

func TestNodeTTL(t *testing.T) {
	allowed(t, "node_ttl", config.Default().Execution.NodeTTL, func(t *testing.T, ttl time.Duration) {
		t.Helper()
		renewal, patience := times.Renewal(ttl), times.ShimPatience(ttl)
		hold(t, []relation{
			{
				"the shims kill before the node counts as dead", patience, ttl,
				"a run is abandoned while its agent lives",
			},
			{
				"one lost renewal kills no agent", 2*renewal + times.LinkPatience(ttl), patience,
				"agents die of a single slow answer",
			},
			{
				"a node is heard before dispatch judges it", reconnection(ttl) + longestRetry, times.HearAfterStart,
				"a restart of NATS and dispatch quarantines the threads of a healthy node",
			},
			{
				"a work item stays with a node that reconnects",
				times.Reminder(times.WorkAckWait) + reconnection(ttl), times.WorkAckWait,
				"each restart of a server hands out every item again",
			},
		})
		if ttl < leastSafeTTL {
			return
		}
		hold(t, []relation{
			{
				"an outage of half of it costs no run", renewal + ttl/2 + reconnection(ttl), patience,
				"an outage that begins just before a renewal kills the agents",
			},
			{
				"a silent link is given up in time",
				renewal + unansweredPings*times.LinkPatience(ttl) + reconnection(ttl), patience,
				"the agents die while another server could be reached",
			},
		})
	})
}

func TestStopTimeout(t *testing.T) {
	usual := config.Default().Execution
	allowed(t, "stop_timeout", usual.StopTimeout, func(t *testing.T, timeout time.Duration) {
		t.Helper()
		hold(t, []relation{
			{"asking for orders takes some time", 0, times.AskForOrders(timeout), "an environment asks without a pause"},
			{
				"lost orders leave a teardown most of its time", times.AskForOrders(timeout), timeout / 2,
				"one lost message quarantines a thread",
			},
		})
	})
	teardown := usual.CancelGrace + usual.KillGrace + times.Exchange
	hold(t, []relation{
		{
			"by default, a teardown fits after lost orders", times.AskForOrders(usual.StopTimeout) + teardown, usual.StopTimeout,
			"an agent that ignores its cancellation is quarantined",
		},
		{
			"by default, a Stop fits without dispatch", times.Poll + teardown + times.Failover, usual.StopTimeout,
			"a Stop fails because a replica died",
		},
	})
}

// allowed checks a setting of execution at its default, and at those of a wide range of values
// that the configuration accepts.
func allowed(t *testing.T, key string, usual time.Duration, check func(*testing.T, time.Duration)) {
	t.Helper()
	values := []time.Duration{usual}
	for d := time.Microsecond; d < 100*time.Hour; d *= 10 {
		for _, value := range []time.Duration{d, 2 * d, 5 * d} {
			file := filepath.Join(t.TempDir(), "belay.yaml")
			require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, "execution: {%s: %s}", key, value), 0o600))
			if _, err := config.Load(file); err == nil {
				values = append(values, value)
			}
		}
	}
	require.Greater(t, len(values), 10)
	for _, value := range values {
		t.Run(value.String(), func(t *testing.T) { check(t, value) })
	}
}
