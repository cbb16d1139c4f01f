package bench

import (
	"bufio"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

// BenchmarkWatchers has 2,000 SSE clients follow one thread on one replica. A sample
// runs from before the agent announces a word until one client has read it.
func BenchmarkWatchers(b *testing.B) {
	const watchers = 2000
	d := harness.Start(b, harness.Options{HTTP: true})
	thread := d.Thread("t", "puppet")
	thread.Send("go")
	turn := d.Puppet.Turn()
	before := d.Projection.ResidentMebibytes()
	heard := make(chan time.Time, watchers)
	for range watchers {
		watchText(b, d, heard)
	}

	var samples []time.Duration
	for b.Loop() {
		start, late := time.Now(), time.After(harness.Patience)
		turn.Say("word ")
		for range watchers {
			select {
			case at := <-heard:
				samples = append(samples, at.Sub(start))
			case <-late:
				b.Fatal("a watcher has missed an event")
			}
		}
	}
	reportPercentiles(b, samples)
	b.ReportMetric(before, "idle-MiB")
	b.ReportMetric(d.Projection.ResidentMebibytes(), "watched-MiB")
	turn.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
}

// watchText opens a stream, and tells when each agent.text arrives on it.
func watchText(b *testing.B, d *harness.Deployment, heard chan<- time.Time) {
	b.Helper()
	request, err := http.NewRequestWithContext(b.Context(), http.MethodGet, d.Projection.URL()+"/v1/projects/default/threads/t/events", http.NoBody)
	require.NoError(b, err)
	request.Header.Set("Authorization", "Bearer "+d.Token("viewer"))
	request.Header.Set("Accept", "text/event-stream")
	response, err := http.DefaultClient.Do(request)
	require.NoError(b, err)
	b.Cleanup(func() { _ = response.Body.Close() })
	require.Equal(b, http.StatusOK, response.StatusCode)
	go func() {
		for lines := bufio.NewScanner(response.Body); lines.Scan(); {
			if strings.Contains(lines.Text(), `"type":"agent.text"`) {
				heard <- time.Now()
			}
		}
	}()
}
