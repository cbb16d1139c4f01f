package scenarios

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/auth"
	"github.com/belay-run/belay/internal/backup"
	"github.com/belay-run/belay/internal/blob"
)

func TestADrainedNodeThatDiesWithASavePendingLetsItsThreadMove(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "execution: {node_ttl: 4s}"})
	edit(t, d, thread, "first", "echo kept >notes")
	other := d.Add("execution")
	drain(t, d, thread)

	d.Node.Kill()
	thread.Send("second")
	thread.Await("save.requested")
	require.Equal(t, contracts.MovedNodeGone, harness.Await[*contracts.ThreadMoved](thread).Reason)
	turn := complete(t, d, thread, "r2", "second")
	require.True(t, other.Has(turn.Dir))
	require.Equal(t, "kept", harness.Sh(t, turn.Dir, "cat notes"))
}

func TestADamagedCheckpointIsNoticedForAsLongAsItIsNeeded(t *testing.T) {
	d, thread := start(t, harness.Options{Secured: true, Config: "execution: {node_ttl: 4s}"})
	sound := d.Thread("sound", "puppet")
	edit(t, d, sound, "write", "echo one >notes")
	converse(t, d, thread, "r1", "look")
	edit(t, d, thread, "write", "echo two >notes")
	object := contracts.CheckpointObject(thread.Thread, thread.Changes("").Commit)
	require.NoError(t, blob.Write(t.Context(), d.JS, thread.Ref, object, strings.NewReader("not a checkpoint")))

	refused := thread.Try(&contracts.Rewind{Run: "r2"})
	require.Equal(t, contracts.CodeDamaged, refused.Code, refused.Detail)

	out, err := belayAs(t, d, auth.Admin, "verify")
	require.ErrorContains(t, err, "exit status 11")
	require.Contains(t, out, "default.main, event")
	require.Contains(t, out, "guarantee 6")
	require.Contains(t, out, "`belay save main")
	require.Contains(t, out, "violations 1")

	file := filepath.Join(t.TempDir(), "backup")
	out, err = belayAs(t, d, auth.Admin, "admin", "backup", file, "--json")
	require.ErrorContains(t, err, "exit status 11")
	var summary backup.Summary
	require.NoError(t, json.NewDecoder(strings.NewReader(out)).Decode(&summary))
	require.Equal(t, []string{"default.main"}, summary.Incomplete)
	require.Equal(t, 2, summary.Threads)
	require.FileExists(t, file)

	// No node needs to read the damaged object for this, so it stays as it is.
	requireStopped(t, thread, thread.Stop())
	requireStopped(t, sound, sound.Stop())
	d.Node.Kill()
	d.Node.Wipe()
	d.Until("the thread is off its node", func() bool { return thread.Try(new(contracts.Recover)).Err() == nil })
	thread.Do(&contracts.Rewind{Run: "r1"})
	thread.Await("thread.rewound")
	out, err = belayAs(t, d, auth.Admin, "admin", "backup", file)
	require.NoError(t, err, out)
}
