// Package scenarios tests Belay from outside, against faults that agent runners
// have really had. Each test has a deployment of its own, whose journals and
// processes are checked when it ends: see package harness.
package scenarios

import (
	"os"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m.Run)) }

const (
	// patient lets a test hold a teardown up for as long as it likes.
	patient = "execution: {cancel_grace: 10m, stop_timeout: 20m}"
	// mortal is patient, and soon misses a node.
	mortal = "execution: {cancel_grace: 10m, stop_timeout: 20m, node_ttl: 4s}"
)

// start gives a parallel test a deployment, and a thread on the puppet.
func start(t *testing.T, options harness.Options) (*harness.Deployment, *harness.Thread) {
	t.Helper()
	t.Parallel()
	options.InMemory = true
	d := harness.Start(t, options)
	return d, d.Thread("main", "puppet")
}

// begin sends a message, and waits until the agent has it.
func begin(d *harness.Deployment, thread *harness.Thread, text string) *puppet.Turn {
	thread.Send(text)
	return d.Puppet.Turn()
}

// complete lets the next turn end by itself. It must be run, and about text.
func complete(t *testing.T, d *harness.Deployment, thread *harness.Thread, run, text string) *puppet.Turn {
	t.Helper()
	turn := d.Puppet.Turn()
	require.NotEmpty(t, turn.Content)
	// A transcript may come before it.
	require.Equal(t, text, turn.Content[len(turn.Content)-1].Text)
	turn.Say("done: " + text)
	turn.End()
	thread.RequireEnd(run, contracts.RunCompleted)
	return turn
}

// converse sends a message, and completes its run.
func converse(t *testing.T, d *harness.Deployment, thread *harness.Thread, run, text string) *puppet.Turn {
	t.Helper()
	thread.Send(text)
	return complete(t, d, thread, run, text)
}

// runLongCommand starts a real shell as the call c1.
func runLongCommand(thread *harness.Thread, turn *puppet.Turn) puppet.Lifeline {
	const command = "sleep 600"
	shell := turn.Shell(command)
	turn.Update(puppet.Call("c1", command))
	thread.Await("tool.started")
	return shell
}

// holdStop sends a Stop whose teardown lasts until turn.EndCancelled.
func holdStop(thread *harness.Thread, turn *puppet.Turn) contracts.Receipt {
	turn.IgnoreCancel()
	stop := thread.Stop()
	turn.AwaitCancel()
	return stop
}

// received returns the messages that have reached a subscription so far.
func received(t *testing.T, sub *nats.Subscription) (msgs []*nats.Msg) {
	t.Helper()
	count, _, err := sub.Pending()
	require.NoError(t, err)
	for range count {
		msg, err := sub.NextMsg(harness.Patience)
		require.NoError(t, err)
		msgs = append(msgs, msg)
	}
	return msgs
}

func requireStopped(t *testing.T, thread *harness.Thread, stop contracts.Receipt) *contracts.StopSettled {
	t.Helper()
	settled := thread.AwaitStop(stop)
	require.Equal(t, contracts.StopStopped, settled.Outcome, settled.Detail)
	return settled
}

func requireIdle(t *testing.T, thread *harness.Thread) {
	t.Helper()
	state := thread.Get()
	require.Equal(t, contracts.StatusIdle, state.Status)
	require.Empty(t, state.Queue)
}

func requireHeld(t *testing.T, thread *harness.Thread, status contracts.Status, queue ...string) {
	t.Helper()
	state := thread.Get()
	require.Equal(t, status, state.Status)
	require.True(t, state.Held, "the queue is held")
	require.Equal(t, queue, thread.Queue())
}
