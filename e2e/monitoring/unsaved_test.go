package monitoring

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

func TestACheckpointThatFailsOrOmitsAFileIsLoggedAndCounted(t *testing.T) {
	d := start(t, harness.Options{Config: "execution: {max_checkpoint: 64KiB, " + harness.AnyRepository + "}"})
	repo := harness.Repository(t, "echo one >readme")
	work := func(name, script string) *harness.Thread {
		thread := d.Thread(name, "puppet")
		thread.Setup.Workspace.Repo = repo
		thread.Send("work")
		turn := d.Puppet.Turn()
		harness.Sh(t, turn.Dir, script)
		turn.End()
		thread.RequireEnd("r1", contracts.RunCompleted)
		return thread
	}
	const failed, omitted = `belay_unsaved_checkpoints_total{cause="failed"} `, `belay_unsaved_checkpoints_total{cause="omitted"} `
	work("sound", "echo two >>readme")
	awaitMetrics(t, d.Dispatch, failed+"0", omitted+"0")
	require.NotContains(t, d.Node.Log(), "a checkpoint")

	work("large", "head -c 100000 /dev/urandom >dump")
	awaitMetrics(t, d.Dispatch, failed+"0", omitted+"1")
	broken := work("broken", "echo two >>readme; echo '[unclosed' >>.git/config")
	require.Contains(t, harness.Await[*contracts.CheckpointFailed](broken).Error, "config")
	awaitMetrics(t, d.Dispatch, failed+"1", omitted+"1")
	eventually(t, func(c *assert.CollectT) {
		assert.Regexp(c, `"level":"WARN","msg":"a checkpoint is incomplete".*"thread":"default.large".*dump`, d.Node.Log())
		assert.Regexp(c, `"level":"WARN","msg":"a checkpoint failed".*"thread":"default.broken".*config`, d.Node.Log())
	})
}
