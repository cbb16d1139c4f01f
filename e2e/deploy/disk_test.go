//go:build linux

package deploy

import (
	"context"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/belay-run/belay/contracts"
)

// onSmallDisk gives a server a volume of 64 MiB that only its
// own processes see. It returns a function that gives the volume's path for this process.
func (c *cluster) onSmallDisk(name string) (volume func() string) {
	t, p := c.t, c.containers[name]
	dir := c.localize(name, "/var/lib/nats")
	p.Args = append([]string{
		tool(t, "unshare"), "--map-root-user", "--mount", "sh", "-c",
		`mount -t tmpfs -o size=64m tmpfs "$0" && echo "pid $$" && exec "$@"`, dir,
	}, p.Args...)
	return func() string { return filepath.Join("/proc", p.Said(regexp.MustCompile(`^pid (\d+)`)), "root", dir) }
}

func TestServersWhoseDisksWereFullGoOnWithNoOperator(t *testing.T) {
	t.Parallel()
	if err := exec.CommandContext(t.Context(), tool(t, "unshare"), "--map-root-user", "--mount", "true").Run(); err != nil {
		t.Skipf("NOT TESTED, as this machine restricts user namespaces: %v", err)
	}
	c := newCluster(t)
	var volumes []func() string
	for _, name := range servers {
		volumes = append(volumes, c.onSmallDisk(name))
	}
	c.up(servers...)
	c.admin()
	c.up("dispatch-1")
	sender := c.connect(contracts.RoleSender)
	send := func(id, text string, patience time.Duration) error {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		_, err := sender.Do(ctx, "t", &contracts.Send{Header: contracts.Header{ID: id}, Text: text, Setup: contracts.Setup{Agent: "shell"}})
		return err
	}
	require.NoError(t, send("before", "date", patience))
	require.EventuallyWithT(t, func(collect *assert.CollectT) {
		out, _ := try(t, c.containers["admin"].Env, c.containers["admin"].Args[0], "doctor")
		assert.Contains(collect, out, "every stream takes writes, at 0% of the servers' max_file_store (20480 MiB)")
	}, patience, time.Second)

	for _, volume := range volumes {
		var disk unix.Statfs_t
		require.NoError(t, unix.Statfs(volume(), &disk))
		require.EqualValues(t, 64<<20, int64(disk.Blocks)*disk.Bsize) //nolint:gosec // It is small.
		require.ErrorIs(t, os.WriteFile(filepath.Join(volume(), "ballast"), make([]byte, 64<<20), 0o600), unix.ENOSPC)
	}
	long := strings.Repeat("x", 20_000)
	require.Error(t, send("during", long, time.Second))
	require.EventuallyWithT(t, func(collect *assert.CollectT) {
		response, err := http.Get(c.containers["dispatch-1"].health) //nolint:noctx // The probe has a deadline.
		require.NoError(collect, err)
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		assert.Equal(collect, http.StatusServiceUnavailable, response.StatusCode)
		assert.Contains(collect, string(body), "room on their disks")
	}, patience, pollEvery)

	for _, volume := range volumes {
		require.NoError(t, os.Remove(filepath.Join(volume(), "ballast")))
	}
	c.up(append([]string{"dispatch-1"}, servers...)...) // They run, so this only waits for their health.
	require.EventuallyWithT(t, func(collect *assert.CollectT) {
		require.NoError(collect, send("during", long, 5*time.Second))
		thread, err := sender.Get(t.Context(), "t")
		require.NoError(collect, err)
		assert.Len(collect, thread.Queue, 2)
	}, patience, pollEvery)
	for _, name := range servers {
		require.True(t, c.containers[name].Terminate(c.containers[name].grace), "%s did not end well", name)
	}
}
