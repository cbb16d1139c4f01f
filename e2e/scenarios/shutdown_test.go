package scenarios

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
	"github.com/belay-run/belay/pkg/client"
)

// beginShutdown returns once the node has heard the signal.
func beginShutdown(t *testing.T, d *harness.Deployment) {
	t.Helper()
	d.Node.Terminate()
	d.Until("the node drains", func() bool {
		nodes, err := d.Client.Nodes(t.Context())
		return err == nil && slices.ContainsFunc(nodes, func(n client.Node) bool { return n.Draining })
	})
}

const patientNode = "execution: {drain_timeout: 1h, node_ttl: 6s}"

func TestANodeThatShutsDownLetsItsRunsFinishAndBeginsNoOthers(t *testing.T) {
	d, thread := start(t, harness.Options{Config: patientNode, Puppet: puppet.Traits{Resume: true}})
	thread.Send("first")
	turn := d.Puppet.Turn()
	tools := turn.Tools()
	beginShutdown(t, d)
	thread.SendAs(contracts.ModeQueue, "second")
	newcomer := d.Thread("newcomer", "puppet")
	newcomer.Send("third")

	// The run may be waiting for a task, so that does begin.
	tools.StartTask("puppet", "help")
	d.Puppet.Turn().End()
	thread.RequireChildEnd("c1", contracts.ChildCompleted)
	turn.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
	d.Node.AwaitEnd()
	require.Equal(t, []string{"first", "help"}, d.Puppet.Prompts())
	require.False(t, thread.Get().Held)

	d.Node.Start()
	require.ElementsMatch(t, []string{"second", "third"}, []string{d.Puppet.Turn().Text(), d.Puppet.Turn().Text()})
	thread.AwaitStop(thread.Stop())
	newcomer.AwaitStop(newcomer.Stop())
}

func TestADrainEndsAtItsDeadlineOrAtASecondSignal(t *testing.T) {
	for name, config := range map[string]string{"deadline": "execution: {drain_timeout: 100ms}", "signal": patientNode} {
		t.Run(name, func(t *testing.T) {
			d, thread := start(t, harness.Options{Config: config})
			thread.Send("work")
			d.Puppet.Turn()
			if name == "signal" {
				beginShutdown(t, d)
			}
			d.Node.Stop()
			require.Contains(t, thread.RequireEnd("r1", contracts.RunFailed).Error, "shut down")
			require.Nil(t, thread.Lease())
		})
	}
}
