package scenarios

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

const tooLargeToSave = "echo saved >>readme; head -c 100000 /dev/zero >dump"

func TestANodeThatIsBackWithAnEmptyDiskSaysWhatNoCheckpointHad(t *testing.T) {
	d, thread := startInRepository(t, "node: only, max_checkpoint: 64KiB")
	edit(t, d, thread, "first", everyKind)
	saved := harness.Files(t, edit(t, d, thread, "second", tooLargeToSave).Dir)
	delete(saved, "dump")
	requireStopped(t, thread, thread.Stop())
	d.Node.Stop()
	d.Node.Wipe()
	d.Node.Start()

	turn := converse(t, d, thread, "r3", "go on")
	require.Equal(t, saved, harness.Files(t, turn.Dir))
	lost := harness.Await[*contracts.WorkspaceLost](thread, harness.InRun("r3"))
	require.Equal(t, "only", lost.Node)
	require.Regexp(t, `all that no checkpoint has.*"dump"`, lost.Lost)
	requireTold(t, turn, "> done: second", lost.Lost)
}

func TestOnlyAFolderThatIsGoneWithUnsavedChangesIsReportedAsLost(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "execution: {max_checkpoint: 64KiB}"})
	folder := edit(t, d, thread, "first", tooLargeToSave).Dir
	requireStopped(t, thread, thread.Stop())
	converse(t, d, thread, "r2", "it is still there")
	require.Empty(t, harness.All[*contracts.WorkspaceLost](thread))

	requireStopped(t, thread, thread.Stop())
	require.NoError(t, os.RemoveAll(folder))
	turn := converse(t, d, thread, "r3", "it is gone")
	requireTold(t, turn, "> done: first", harness.Await[*contracts.WorkspaceLost](thread).Lost)

	requireStopped(t, thread, thread.Stop())
	require.NoError(t, os.RemoveAll(folder))
	converse(t, d, thread, "r4", "it had nothing to lose")
	require.Len(t, harness.All[*contracts.WorkspaceLost](thread), 1)
}
