package scenarios

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

const (
	exitHeld     = 9
	awaitsAProof = "is to show that its earlier agent is dead"
)

// backAndSlow returns a thread whose node has crashed and is back. It is frozen before
// it can prove anything, since dispatch was away until then.
func backAndSlow(t *testing.T, config string) (*harness.Deployment, *harness.Thread) {
	t.Helper()
	t.Parallel()
	d := harness.Start(t, harness.Options{Config: config, InMemory: true})
	thread := d.Thread("t", "puppet")
	thread.Send("first")
	d.Puppet.Turn().End()
	thread.RequireEnd("r1", contracts.RunCompleted)
	d.Dispatch.Stop()
	d.Node.Kill()
	d.Node.Start()
	d.Node.Freeze()
	d.Dispatch.Start()
	thread.Await("thread.quarantined")
	return d, thread
}

func TestCommandsWaitForAQuarantineThatIsAboutToLift(t *testing.T) {
	d, _ := backAndSlow(t, "execution: {node_ttl: 5m}")
	send := d.Belay(t, "", "send", "t", "--wait", "second")
	send.AwaitNote(awaitsAProof)
	run := d.Belay(t, "", "run", "--thread", "t", "third")
	run.AwaitNote(awaitsAProof)
	d.Node.Thaw()
	for _, c := range []*harness.Command{send, run} {
		turn := d.Puppet.Turn()
		turn.Say("done")
		turn.End()
		stdout, stderr := c.RequireExit(0)
		require.Contains(t, stdout, "done")
		require.NotContains(t, stderr, "belay recover")
	}
}

func TestAWaitForAQuarantineEndsWhenItWillNotLift(t *testing.T) {
	for name, c := range map[string]struct {
		config string
		then   func(*harness.Deployment)
	}{
		"the node proves nothing in time": {"execution: {node_ttl: 5m, stop_timeout: 1s}", func(*harness.Deployment) {}},
		"the node comes back with another folder": {"execution: {node: n, node_ttl: 5m, stop_timeout: 5m}", func(d *harness.Deployment) {
			d.Node.Kill()
			d.Node.Wipe()
			d.Node.Start()
		}},
		"the node dies again": {"execution: {node_ttl: 10s, stop_timeout: 5m}", func(d *harness.Deployment) { d.Node.Kill() }},
	} {
		t.Run(name, func(t *testing.T) {
			d, thread := backAndSlow(t, c.config)
			send := d.Belay(t, "", "send", "t", "--wait", "second")
			c.then(d)
			_, stderr := send.RequireExit(exitHeld)
			require.Contains(t, stderr, "belay recover t")
			thread.Do(&contracts.Remove{Message: thread.Get().Queue[0].ID})
			d.Outage(func() {}) // It ends a frozen node.
		})
	}
}
