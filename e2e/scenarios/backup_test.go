package scenarios

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/auth"
	"github.com/belay-run/belay/internal/bus"
)

// belayAs runs the CLI with a PATH on which no agent of another maker is found.
func belayAs(t *testing.T, d *harness.Deployment, user auth.User, args ...string) (string, error) {
	t.Helper()
	git, err := exec.LookPath("git")
	require.NoError(t, err)
	home := t.TempDir()
	require.NoError(t, os.Symlink(git, filepath.Join(home, "git")))
	program := harness.Binary(t, "belay")
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = []string{"HOME=" + home, "PATH=" + home, "GORACE=atexit_sleep_ms=0", "NATS_URL=" + d.NATS.URL(), "NATS_CREDS=" + d.Creds.Creds(user)}
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func TestABackupUnderLoadIsRestoredAndNothingStarts(t *testing.T) {
	options := harness.Options{Secured: true, Config: `approval: {park_after: 0s, rules: [{decision: allow, command: "true"}]}`}
	old, paused := start(t, options)
	pauseOn(t, old, paused, "make deploy")
	working := old.Thread("working", "puppet")
	first := working.Send("write")
	turn := old.Puppet.Turn()
	require.NoError(t, os.WriteFile(filepath.Join(turn.Dir, "notes"), []byte("saved"), 0o600))
	turn.End()
	working.RequireEnd("r1", contracts.RunCompleted)
	begin(old, working, "go on")
	working.SendAs(contracts.ModeQueue, "next")

	var load sync.WaitGroup
	var busy []*harness.Thread
	loaded, unload := context.WithCancel(t.Context())
	defer load.Wait()
	defer unload()
	for n := range 3 {
		thread := old.Thread(fmt.Sprint("busy", n), "shell")
		thread.Send("true")
		busy = append(busy, thread)
		load.Go(func() {
			for loaded.Err() == nil {
				_, _ = old.Client.Do(loaded, thread.Thread, &contracts.Send{Text: "true"}) // A full queue is load too.
			}
		})
	}
	for _, thread := range busy {
		thread.RequireEnd("r1", contracts.RunCompleted)
	}
	file := filepath.Join(t.TempDir(), "backup")
	out, err := belayAs(t, old, auth.Admin, "admin", "backup", file)
	require.NoError(t, err, out)
	unload()
	load.Wait()
	for _, thread := range busy {
		thread.AwaitStop(thread.Stop())
	}
	info, err := os.Stat(file)
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o600), info.Mode())
	out, _ = belayAs(t, old, approver, "admin", "backup", file)
	require.Contains(t, out, "Set NATS_CREDS to admin.creds")

	d := harness.Start(t, options)
	out, _ = belayAs(t, d, auth.Admin, "admin", "restore", file)
	require.Contains(t, out, "Stop every service")
	services := []*harness.Service{d.Node, d.Projection, d.Approval, d.Dispatch}
	for _, s := range services {
		s.Stop()
	}
	out, err = belayAs(t, d, auth.Admin, "admin", "restore", file)
	require.NoError(t, err, out)
	for _, s := range services {
		s.Start()
	}

	require.Len(t, listThreads(t, d, ""), 2+len(busy))
	for _, was := range busy {
		thread := d.Thread(was.Thread, "shell")
		state, before := thread.Get(), was.Events()
		require.True(t, state.Held)
		require.Equal(t, contracts.StatusQuarantined, state.Status)
		require.Equal(t, state.Seq, thread.Await("thread.restored").Seq)
		cut := thread.Await("thread.quarantined").Seq - 1
		require.Equal(t, before[:cut], thread.Events()[:cut])
	}
	paused, working = d.Thread("main", "puppet"), d.Thread("working", "puppet")
	requireHeld(t, paused, contracts.StatusPaused)
	watches, err := d.JS.KeyValue(t.Context(), bus.BucketWatches)
	require.NoError(t, err)
	d.Until("dispatch watches for the request's expiry", func() bool {
		_, err := watches.Get(t.Context(), paused.Ref.String())
		return err == nil
	})
	requireHeld(t, working, contracts.StatusQuarantined, "next")
	working.RequireEnd("r2", contracts.RunAbandoned)
	require.Equal(t, first, working.Do(&contracts.Send{Header: contracts.Header{ID: first.ID}, Text: "write"}))
	out, err = belayAs(t, d, auth.Admin, "verify")
	require.NoError(t, err, out)
	require.Empty(t, d.Puppet.Processes())

	working.Do(new(contracts.Recover))
	working.Do(new(contracts.Resume))
	notes, err := os.ReadFile(filepath.Join(complete(t, d, working, "r3", "next").Dir, "notes"))
	require.NoError(t, err)
	require.Equal(t, "saved", string(notes))

	paused.Answer("q1", contracts.Allow)
	continued := d.Puppet.Turn()
	require.Contains(t, continued.Ask("c2", "make deploy").Outcome(), "allow")
	continued.End()
	paused.RequireEnd("r2", contracts.RunCompleted)
}

func TestTheDoctorSeesWhatEachUserMay(t *testing.T) {
	d, _ := start(t, harness.Options{Secured: true, SyncAlways: true})
	for user, lines := range map[auth.User][]string{
		auth.Admin:    {"ok       streams", "ok       projection", "ok       nodes: node-0", "unseen   sync"},
		auth.Approval: {"ok       permissions: user approval", "unseen   dispatch"},
		node0:         {"ok       streams", "ok       dispatch", "unseen   approval", "ok       nodes", "ok       agent shell"},
		stranger:      {"ok       permissions", "unseen   streams", "ok       dispatch", "ok       approval", "ok       projection", "unseen   nodes"},
	} {
		out, err := belayAs(t, d, user, "doctor")
		require.NoError(t, err, out)
		for _, line := range lines {
			require.Contains(t, out, line, user)
		}
	}
	out, err := belayAs(t, d, viewer, "doctor", "--system-creds", d.Creds.Creds(auth.System))
	require.NoError(t, err, out)
	require.Contains(t, out, "syncs every write")
	out, err = belayAs(t, d, viewer, "doctor", "--system-creds", d.Creds.Creds(viewer))
	require.Error(t, err)
	require.Contains(t, out, "Give --system-creds the file system.creds")
	require.Empty(t, d.DeadLetters())
}
