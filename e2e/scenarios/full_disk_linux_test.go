package scenarios

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

// mayMount runs the test again in namespaces where it may mount without privileges,
// and reports whether this is that run.
func mayMount(t *testing.T) bool {
	t.Helper()
	const inside = "BELAY_TEST_IN_NAMESPACE"
	if os.Getenv(inside) != "" {
		return true
	}
	t.Parallel()
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), inside+"=1", harness.BinVariable+"="+filepath.Dir(harness.Binary(t, "belay")))
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	out, err := cmd.CombinedOutput()
	if cmd.Process == nil {
		t.Skipf("NOT TESTED, as this machine restricts user namespaces: %v", err)
	}
	require.NoError(t, err, "%s", out)
	return false
}

func TestAFullDiskFailsTheRunWithTheCauseAndKeepsTheMessage(t *testing.T) {
	if !mayMount(t) {
		return
	}
	d, thread := startInRepository(t, "")
	disk := filepath.Join(d.Node.Data, "execution", "workspaces")
	require.NoError(t, os.MkdirAll(disk, 0o700))
	require.NoError(t, unix.Mount("tmpfs", disk, "tmpfs", 0, "size=4m"))
	defer func() { assert.NoError(t, unix.Unmount(disk, unix.MNT_DETACH)) }()
	ballast := filepath.Join(disk, "ballast")
	require.ErrorIs(t, os.WriteFile(ballast, make([]byte, 5<<20), 0o600), unix.ENOSPC)

	thread.Send("work")
	require.Regexp(t, `(?s)the disk of node \S+ is full.*free some space`, thread.RequireEnd("r1", contracts.RunFailed).Error)
	thread.Await("environment.released")
	require.True(t, thread.Get().Held)
	require.Equal(t, []string{"work"}, thread.Queue())

	require.NoError(t, os.Remove(ballast))
	thread.Do(new(contracts.Resume))
	require.Equal(t, "one\n", harness.Files(t, complete(t, d, thread, "r2", "work").Dir)["readme"])
}
