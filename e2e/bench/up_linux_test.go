package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/pkg/client"
)

// BenchmarkUp runs from before `belay up` is started until it has said that it is
// ready, on a new data folder and again on that folder with a thread in it. Each
// start then proves itself with a turn. The last is first left idle, and watched.
func BenchmarkUp(b *testing.B) {
	once(b)
	const starts = 5
	var fresh, existing []float64
	var home string
	for range starts {
		home = b.TempDir()
		fresh = append(fresh, up(b, home, "r1", func(int) {}))
		existing = append(existing, up(b, home, "r2", func(int) {}))
	}
	b.ReportMetric(median(fresh), "new-ms")
	b.ReportMetric(median(existing), "existing-ms")

	up(b, home, "r3", func(pid int) {
		time.Sleep(*lasting / 5) //nolint:forbidigo // The work of starting is not idleness.
		start, used := time.Now(), cpuTime(b, pid)
		time.Sleep(*lasting) //nolint:forbidigo // This is what is measured.
		b.ReportMetric(100*(cpuTime(b, pid)-used).Seconds()/time.Since(start).Seconds(), "idle-CPU-%")
		b.ReportMetric(mebibytes(b, pid, "Rss"), "idle-RSS-MiB")
		require.Empty(b, descendants(pid))
	})
}

// up starts Belay, calls idle, has it complete a run, and shuts it down. It returns
// the milliseconds until it was ready.
func up(b *testing.B, home, run string, idle func(pid int)) float64 {
	b.Helper()
	config := filepath.Join(home, "belay.yaml")
	require.NoError(b, os.WriteFile(config, fmt.Appendf(nil, "agents: {trivial: {command: [%q]}}", trivialAgent(b)), 0o600))
	program := harness.Binary(b, "belay")
	ctx, cancel := context.WithTimeout(b.Context(), 2**lasting+harness.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, "up", "--json", "--config", config, "--data", filepath.Join(home, "data"), "--port", "0", "--http-port", "0")
	cmd.Env, cmd.Stderr = []string{"HOME=" + home, "PATH=" + os.Getenv("PATH")}, os.Stderr
	stdout, err := cmd.StdoutPipe()
	require.NoError(b, err)

	var ready struct {
		URL string `json:"nats_url"`
	}
	start := time.Now()
	require.NoError(b, cmd.Start())
	require.NoError(b, json.NewDecoder(stdout).Decode(&ready))
	took := time.Since(start)

	idle(cmd.Process.Pid)
	c, err := client.Connect(ready.URL, contracts.DefaultProject)
	require.NoError(b, err)
	defer c.Close()
	require.NoError(b, user{Client: c}.converse(ctx, "t"))
	thread, err := c.Get(ctx, "t")
	require.NoError(b, err)
	require.Equal(b, run, thread.LastRun)

	require.NoError(b, cmd.Process.Signal(syscall.SIGTERM))
	require.NoError(b, cmd.Wait())
	return milliseconds(took)
}
