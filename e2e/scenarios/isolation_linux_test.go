package scenarios

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

const allowAll = "approval: {default: allow}\n"

// say has the shell agent run a script, and returns its output.
func say(thread *harness.Thread, run, script string) string {
	thread.Send(script)
	return outputOf(thread, run)
}

func outputOf(thread *harness.Thread, run string) string {
	thread.RequireEnd(run, contracts.RunCompleted)
	return harness.Await[*contracts.ToolEnded](thread, harness.InRun(run)).Output
}

// probe is a script that prints those of the paths at which there is something to read.
func probe(paths ...string) string {
	return "find " + strings.Join(paths, " ") + " -follow -type f -readable -size +0 2>/dev/null; echo probed"
}

func put(t *testing.T, path string) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte("secret\n"), 0o600))
	return path
}

func TestAnAgentAndItsSetupSeeNoneOfTheDeploymentsSecrets(t *testing.T) {
	// The key lies in a volume as Kubernetes makes them.
	volume, private, repo := t.TempDir(), put(t, filepath.Join(t.TempDir(), "id")), harness.Repository(t, "echo one >readme")
	rotate := func(version string) {
		put(t, filepath.Join(volume, version, "key"))
		require.NoError(t, os.Symlink(version, filepath.Join(volume, "..next")))
		require.NoError(t, os.Rename(filepath.Join(volume, "..next"), filepath.Join(volume, "..data")))
	}
	rotate("..1")
	key := filepath.Join(volume, "key")
	require.NoError(t, os.Symlink("..data/key", key))
	d, _ := start(t, harness.Options{Secured: true})
	config := filepath.Join(filepath.Dir(d.Node.Data), "belay.yaml")
	neighbour := d.Thread("neighbour", "shell")
	secrets := []string{string(d.Creds), config, volume, private}
	for _, area := range []string{"records", "mirrors", "shadows", "states", "workspaces/default/neighbour-*"} {
		secrets = append(secrets, filepath.Join(d.Node.Data, "execution", area))
	}
	d.Reconfigure(allowAll + fmt.Sprintf("http: {tls_cert: %[1]q, tls_key: %[1]q}\nexecution: {hide: [%q], repositories: [{url: %q, setup: %q}]}",
		key, private, repo, "("+probe(secrets...)+") >setup"))
	d.Node.Restart()
	d.Approval.Restart()
	say(neighbour, "r1", "echo mine >notes")

	thread := d.Thread("main", "shell")
	thread.Setup.Workspace.Repo = repo
	require.Equal(t, "probed\nprobed\n", say(thread, "r1", "cat setup; "+probe(secrets...)))
	rotate("..2")
	require.Equal(t, "probed\n", say(thread, "r2", probe(secrets...)))

	for _, path := range secrets {
		out, err := exec.CommandContext(t.Context(), "sh", "-c", probe(path)).Output()
		require.NoError(t, err)
		require.NotEqual(t, "probed\n", string(out), "the node's user can read %s", path)
	}
}

func TestANodeThatLacksAWallSaysSoOnce(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "execution: {isolation: subreaper}"})
	converse(t, d, thread, "r1", "hello")
	require.Equal(t, 1, strings.Count(d.Node.Log(), "no network wall"))
}

// requireStopEndsAll leaves a process behind that holds a lock, and stops the thread.
func requireStopEndsAll(t *testing.T, thread *harness.Thread, run string) {
	t.Helper()
	dir := say(thread, run, `exec 9>lock; flock 9; setsid sleep 600 >/dev/null 2>&1 & printf %s "$PWD"`)
	lock, err := os.Open(filepath.Join(dir, "lock"))
	require.NoError(t, err)
	defer lock.Close()
	take := func() error { return syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) }
	require.ErrorIs(t, take(), syscall.EWOULDBLOCK)
	requireStopped(t, thread, thread.Stop())
	require.NoError(t, take())
}

func TestAgentsRunAsAnotherUser(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can run agents as another user")
	}
	for _, isolation := range []string{"namespace", "subreaper"} {
		t.Run(isolation, func(t *testing.T) {
			repo := harness.Repository(t, "echo one >readme")
			d, _ := start(t, harness.Options{Secured: true})
			for _, dir := range []string{filepath.Dir(repo), filepath.Dir(d.Node.Data), filepath.Dir(harness.Binary(t, "belay"))} {
				require.NoError(t, os.Chmod(dir, 0o711)) //nolint:gosec // It is a folder.
			}
			d.Reconfigure(allowAll + fmt.Sprintf("execution: {isolation: %s, run_as: '54321:54322', repositories: [{url: %q, setup: id -u >setup}]}", isolation, repo))
			d.Node.Restart()
			d.Approval.Restart()
			thread, data := d.Thread("main", "shell"), filepath.Join(d.Node.Data, "execution")
			thread.Setup.Workspace.Repo = repo

			attachment, err := d.Client.Attach(t.Context(), thread.Thread, "notes.bin", strings.NewReader("attached\n"))
			require.NoError(t, err)
			script := "cat setup; id -G; touch ~/login && git status --short; cat " + data + "/attachments/$(basename $PWD)/*/*"
			thread.Do(&contracts.Send{Text: script, Attachments: []contracts.Attachment{attachment}})
			require.Equal(t, "54321\n54322\n?? setup\nattached\n", outputOf(thread, "r1"))
			require.Equal(t, 1, harness.Await[*contracts.CheckpointTaken](thread).Files)

			secrets := []string{
				string(d.Creds) + "/*.creds", filepath.Dir(d.Node.Data) + "/belay.yaml", fmt.Sprintf("/proc/%d/root/etc/passwd", d.Node.PID()),
				data + "/records", data + "/mirrors", data + "/states/default/$(basename $PWD)",
			}
			// Git's worker has the agent's user, so only a view can hide its repository.
			if isolation == "namespace" {
				secrets = append(secrets, data+"/shadows/default/$(basename $PWD)")
			}
			require.Equal(t, "probed\n", say(thread, "r2", probe(secrets...)))
			requireStopEndsAll(t, thread, "r3")
		})
	}
}
