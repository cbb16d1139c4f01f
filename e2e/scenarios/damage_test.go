package scenarios

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/auth"
	"github.com/belay-run/belay/internal/blob"
)

// mustBelay runs the CLI as the admin.
func mustBelay(t *testing.T, d *harness.Deployment, args ...string) string {
	t.Helper()
	out, err := belayAs(t, d, auth.Admin, args...)
	require.NoError(t, err, out)
	return out
}

// failingBelay is mustBelay for a command that must exit with a status.
func failingBelay(t *testing.T, d *harness.Deployment, status int, args ...string) string {
	t.Helper()
	out, err := belayAs(t, d, auth.Admin, args...)
	require.EqualError(t, err, fmt.Sprint("exit status ", status), out)
	return out
}

// damage overwrites the checkpoint that a run ended with.
func damage(t *testing.T, d *harness.Deployment, thread *harness.Thread, run string) {
	t.Helper()
	object := contracts.CheckpointObject(thread.Thread, thread.Changes(run).Commit)
	require.NoError(t, blob.Write(t.Context(), d.JS, thread.Ref, object, strings.NewReader("not a checkpoint")))
}

func TestAWholeFolderWithADamagedCheckpointIsSavedAfresh(t *testing.T) {
	d, _ := start(t, harness.Options{Secured: true, Config: "execution: {" + harness.AnyRepository + "}"})
	repo := harness.Repository(t, project)
	threads, dirs := map[string]*harness.Thread{}, map[string]string{}
	for _, name := range []string{"archive", "save", "cold-run", "warm-run"} {
		thread := d.Thread(name, "puppet")
		thread.Setup.Workspace.Repo = repo
		edit(t, d, thread, "work", sideWork)
		threads[name], dirs[name] = thread, edit(t, d, thread, "more", "echo two >>readme").Dir
		damage(t, d, thread, "r1") // The latest is sound, and rests on this one.
	}
	file := filepath.Join(t.TempDir(), "backup")
	verified, backedUp := failingBelay(t, d, 11, "verify"), failingBelay(t, d, 11, "admin", "backup", file)
	for name := range threads {
		require.Contains(t, verified, "default."+name)
		require.Contains(t, backedUp, "default."+name)
	}

	want := workIn(t, dirs["archive"])
	shelve(d, threads["archive"], dirs["archive"])
	want.requireIn(t, converse(t, d, threads["archive"], "r3", "go on").Dir)

	mustBelay(t, d, "save", "save")
	require.Equal(t, want.files, exported(t, threads["save"]))

	requireStopped(t, threads["cold-run"], threads["cold-run"].Stop())
	converse(t, d, threads["cold-run"], "r3", "change nothing")
	require.Equal(t, want.files, exported(t, threads["cold-run"]))

	edit(t, d, threads["warm-run"], "go on", "echo three >>readme")
	require.Equal(t, harness.Files(t, dirs["warm-run"]), exported(t, threads["warm-run"]))

	mustBelay(t, d, "verify")
	mustBelay(t, d, "admin", "backup", file)
}
