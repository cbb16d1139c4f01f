package scenarios

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

// delegateApart is delegate for a task with a checkout of its own.
func delegateApart(d *harness.Deployment, tools puppet.Tools, prompt string) *puppet.Turn {
	tools.Tasks("start_task", puppet.Object{"agent": "puppet", "prompt": prompt, "checkout": true})()
	return d.Puppet.Turn()
}

func TestATaskWithACheckoutStartsFromItsParentsFilesOnAnyNodeAndReturnsItsDiff(t *testing.T) {
	// The parent fills its node, so the tasks go to the other.
	d, thread := startInRepository(t, "max_environments: 1")
	parent := begin(d, thread, "work")
	other, tools := d.Add("execution"), parent.Tools()
	harness.Sh(t, parent.Dir, "echo from the parent >plan")
	files := harness.Files(t, parent.Dir)

	task := delegateApart(d, tools, "change it all")
	require.True(t, other.Has(task.Dir))
	require.Equal(t, files, harness.Files(t, task.Dir))
	harness.Sh(t, task.Dir, everyKind)
	endWith(task, "changed")
	diff := tools.Tasks("wait_task", about("c1"))()[0].Diff
	require.Contains(t, diff.Text, " one\n+two\n")
	require.NotContains(t, diff.Text, "from the parent")
	require.Equal(t, files, harness.Files(t, parent.Dir))
	harness.Sh(t, parent.Dir, `git apply "$1"`, diff.File)
	require.Equal(t, harness.Files(t, task.Dir), harness.Files(t, parent.Dir))

	stopped := delegateApart(d, tools, "never finish")
	require.True(t, other.Has(stopped.Dir))
	shell := stopped.Shell("sleep 600")
	requireStopped(t, thread, thread.Stop())
	require.False(t, stopped.Alive() || shell.Alive())
	thread.RequireChildEnd("c2", contracts.ChildStopped)

	thread.Do(new(contracts.Delete))
	for _, turn := range []*puppet.Turn{parent, task, stopped} {
		awaitGone(d, turn.Dir)
	}
	awaitGone(d, diff.File)
}

func TestAWakeUpCarriesTheDiffOfATaskWithACheckout(t *testing.T) {
	d, thread := start(t, harness.Options{})
	parent := begin(d, thread, "work")
	task := delegateApart(d, parent.Tools(), "write")
	parent.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
	harness.Sh(t, task.Dir, "echo from the task >notes")
	endWith(task, "written")

	woken := d.Puppet.Turn()
	require.Contains(t, woken.Text(), "> +from the task\n")
	require.Empty(t, harness.Files(t, woken.Dir))
	require.Len(t, woken.Content, 2)
	patch, err := url.Parse(woken.Content[1].URI)
	require.NoError(t, err)
	harness.Sh(t, woken.Dir, `git apply "$1"`, patch.Path)
	require.Equal(t, map[string]string{"notes": "from the task\n"}, harness.Files(t, woken.Dir))

	// A further run of the task that changes nothing has the same diff, and uploads nothing.
	blobs := "OBJ_" + contracts.BlobBucket(thread.Project)
	written, tools := d.Streams()[blobs].LastSeq, woken.Tools()
	tools.Tasks("message_task", puppet.Object{"task": "c1", "message": "anything else?"})()
	complete(t, d, thread, "r4", "anything else?")
	require.Contains(t, tools.Tasks("wait_task", about("c1"))()[0].Diff.Text, "+from the task\n")
	require.Equal(t, written, d.Streams()[blobs].LastSeq)
}

func TestATaskOfAThreadInAFolderIsRefusedACheckout(t *testing.T) {
	d, thread := startInFolder(t)
	requireToolError(t, begin(d, thread, "work").Tools(), "start_task",
		puppet.Object{"agent": "puppet", "prompt": "write", "checkout": true}, "start the task without a checkout")
}
