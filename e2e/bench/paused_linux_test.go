package bench

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

var paused = flag.Int("paused", 10_000, "how many requests BenchmarkPausedRequests holds")

// BenchmarkPausedRequests has each of many threads run the shell agent up to its
// request, and pause. It reports what the services hold then, which leaves out
// NATS. Its samples run from an answer to the end of the continuation.
func BenchmarkPausedRequests(b *testing.B) {
	d := harness.Start(b, harness.Options{Config: "approval: {park_after: 0s}"})
	start := time.Now()
	pauseThreads(b, d, *paused)
	metrics := map[string]float64{"requests": float64(*paused), "pauses/s": float64(*paused) / time.Since(start).Seconds()}
	left := d.AgentProcesses()
	require.Empty(b, left)
	metrics["agents"] = float64(len(left))

	d.Until("every request is listed", func() bool { return listed(b, d) == *paused })
	for _, s := range []*harness.Service{d.Dispatch, d.Node, d.Approval, d.Projection} {
		metrics[s.Name+"-MiB"] = s.ResidentMebibytes()
		metrics["total-MiB"] += metrics[s.Name+"-MiB"]
	}

	var samples []time.Duration
	for b.Loop() {
		require.Less(b, len(samples), *paused, "each sample answers a request: raise -paused, or lower -benchtime")
		thread := d.Thread(fmt.Sprint("t", len(samples)), "shell")
		start := time.Now()
		thread.Answer("q1", contracts.Allow)
		thread.RequireEnd("r2", contracts.RunCompleted)
		samples = append(samples, time.Since(start))
		require.Equal(b, "ran\n", thread.Reply("r2"))
	}
	reportPercentiles(b, samples)
	for unit, value := range metrics {
		b.ReportMetric(value, unit)
	}
}

// pauseThreads returns when all have paused.
func pauseThreads(b *testing.B, d *harness.Deployment, threads int) {
	b.Helper()
	live, err := d.Conn.SubscribeSync(contracts.LiveSubject(contracts.Ref{Project: contracts.DefaultProject, Thread: "*"}))
	require.NoError(b, err)
	defer func() { _ = live.Unsubscribe() }()
	r := rig{Deployment: d, b: b, live: live}

	const atOnce = 16
	for i := range threads + atOnce {
		if i >= atOnce {
			ended := r.await("run.ended").(*contracts.RunEnded)
			require.Equal(b, contracts.RunPaused, ended.Outcome, ended.Error)
		}
		if i < threads {
			d.Thread(fmt.Sprint("t", i), "shell").Send("echo ran")
		}
	}
}

// listed counts the threads for which projection lists a pending request.
func listed(b *testing.B, d *harness.Deployment) int {
	b.Helper()
	threads := map[string]bool{}
	for query := (contracts.ListQuery{}); ; {
		page, err := d.Client.Requests(b.Context(), query)
		require.NoError(b, err)
		for _, r := range page.Requests {
			if r.State == contracts.StatePending {
				threads[r.Thread] = true
			}
		}
		if query.Cursor = page.Next; page.Next == "" {
			return len(threads)
		}
	}
}
