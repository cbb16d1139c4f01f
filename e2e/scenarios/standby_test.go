package scenarios

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
	"github.com/belay-run/belay/internal/wire"
)

// awaitTaskApart has a parent wait for a task with a checkout, and then end. It returns the task's folder.
func awaitTaskApart(t *testing.T, d *harness.Deployment, thread *harness.Thread, parent *puppet.Turn) string {
	t.Helper()
	tools := parent.Tools()
	task := delegateApart(d, tools, "help")
	result := tools.Tasks("wait_task", about("c1"))
	harness.Sh(t, task.Dir, "echo from the task >notes")
	endWith(task, "helped")
	require.Contains(t, result()[0].Diff.Text, "+from the task\n")
	parent.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
	return task.Dir
}

func TestThePoolsLastNodeRunsATaskWithACheckoutWhileItShutsDown(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "execution: {drain_timeout: 1h}"})
	parent := begin(d, thread, "work")
	beginShutdown(t, d)
	awaitTaskApart(t, d, thread, parent)
	d.Node.AwaitEnd()
}

func TestANodeThatShutsDownLeavesATaskWithACheckoutToAnother(t *testing.T) {
	d, thread := start(t, harness.Options{Secured: true, Config: "execution: {drain_timeout: 1h, max_environments: 1}"})
	parent := begin(d, thread, "work")
	other := d.Add("execution")
	filler := begin(d, d.Thread("neighbour", "puppet"), "fill the other node")
	d.Node.Terminate()

	parent.Tools().Tasks("start_task", puppet.Object{"agent": "puppet", "prompt": "help", "checkout": true})()
	d.Until("the parent's node has passed the task over", func() bool {
		own, err := d.JS.Consumer(t.Context(), contracts.StreamRuns, wire.NodeConsumer(harness.NodeName(0)))
		return err == nil && own.CachedInfo().NumRedelivered > 0
	})
	filler.End()
	task := d.Puppet.Turn()
	require.True(t, other.Has(task.Dir))
	requireStopped(t, thread, thread.Stop())
	d.Node.AwaitEnd()
}

func TestParentsThatFillThePoolDoNotLockOutATaskWithACheckout(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "execution: {max_environments: 1, node_ttl: 4s}"})
	parent := begin(d, thread, "work")
	d.Add("execution")
	neighbour := d.Thread("neighbour", "puppet")
	filler := begin(d, neighbour, "fill the other node")

	require.True(t, d.Node.Has(awaitTaskApart(t, d, thread, parent)))
	filler.End()
	neighbour.RequireEnd("r1", contracts.RunCompleted)
	requireStopped(t, thread, thread.Stop())
	requireStopped(t, neighbour, neighbour.Stop())
	d.Until("no work is left", func() bool { return len(slices.Concat(thread.Work(), neighbour.Work())) == 0 })
}
