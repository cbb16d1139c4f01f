package bench

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

// compareWalls takes samples in turn from a node with the default sandbox and from one with none, and reports
// their medians. Both have this user's HOME and PATH, and so as many toolchains to show as a developer has.
func compareWalls(b *testing.B, rounds int, config string, env []string, take func(d *harness.Deployment, n int) []time.Duration) {
	b.Helper()
	once(b)
	nodes, samples := map[string]*harness.Deployment{}, map[string][]time.Duration{}
	for name, mode := range map[string]string{"walled": "required", "open": "off"} {
		nodes[name] = harness.Start(b, harness.Options{
			Walled: true, SyncAlways: true, NodeEnv: append(env, "HOME="+os.Getenv("HOME")),
			Config: fmt.Sprintf("approval: {default: allow}\nsandbox: {mode: %q}\n%s", mode, config),
		})
	}
	for n := range rounds {
		for name, d := range nodes {
			samples[name] = append(samples[name], take(d, n)...)
		}
	}
	for name, taken := range samples {
		slices.Sort(taken)
		b.ReportMetric(percentile(taken, 50), name+"-ms")
	}
}

// printed has the shell agent run a script that prints times in seconds.
func printed(b *testing.B, thread *harness.Thread, script string) (times []time.Duration) {
	b.Helper()
	run := thread.Send(script).Run
	thread.RequireEnd(run, contracts.RunCompleted)
	for word := range strings.FieldsSeq(harness.Await[*contracts.ToolEnded](thread, harness.InRun(run)).Output) {
		seconds, err := strconv.ParseFloat(word, 64)
		require.NoError(b, err)
		times = append(times, time.Duration(seconds*float64(time.Second)))
	}
	return times
}

// BenchmarkSandboxStart goes from a new thread's first message to its agent's first call. By then the
// agent and git's worker have both started.
func BenchmarkSandboxStart(b *testing.B) {
	compareWalls(b, 50, "", nil, func(d *harness.Deployment, n int) []time.Duration {
		thread := d.Thread(fmt.Sprint("t", n), "shell")
		thread.RequireEnd(thread.Send("true").Run, contracts.RunCompleted)
		took := thread.Await("tool.started").Time.Sub(thread.Await("message.queued").Time)
		thread.AwaitStop(thread.Stop())
		return []time.Duration{took}
	})
}

// BenchmarkSandboxModelCall has curl post 64 KiB on an open connection, and read a streamed reply of 50 events.
func BenchmarkSandboxModelCall(b *testing.B) {
	const key = "sk-ant-benchmark-0123456789"
	model := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if r.Header.Get("X-Api-Key") != key {
			http.Error(w, "no key", http.StatusUnauthorized)
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, `data: {"type":"message_start","message":{"usage":{"input_tokens":9}}}`+"\n\n"+
			strings.Repeat(`data: {"type":"content_block_delta","delta":{"type":"text_delta","text":"word "}}`+"\n\n", 48)+
			`data: {"type":"message_delta","usage":{"output_tokens":48}}`+"\n\n")
	}))
	b.Cleanup(model.Close)
	const script = `head -c 65536 /dev/zero | tr '\0' ' ' >body; curl -sSf -H "x-api-key: $ANTHROPIC_API_KEY" -H Expect: ` +
		`--data-binary @body -o /dev/null -w '%{time_total}\n' "$ANTHROPIC_BASE_URL/v1/messages?n=[1-100]"`
	config := "agents: {keyed: " + harness.KeyedShell(b) + "}"
	compareWalls(b, 10, config, []string{"ANTHROPIC_API_KEY=" + key, "ANTHROPIC_BASE_URL=" + model.URL}, func(d *harness.Deployment, _ int) []time.Duration {
		return printed(b, d.Thread("t", "keyed"), script)
	})
}

// BenchmarkSandboxBuild compiles a part of Go's library anew, into a cache that the sandbox has a layer over.
func BenchmarkSandboxBuild(b *testing.B) {
	const script = `from=$(date +%s.%N); go build -a encoding/json regexp && echo $from $(date +%s.%N) | awk '{ print $2 - $1 }'`
	compareWalls(b, 7, "", []string{"GOCACHE=" + b.TempDir()}, func(d *harness.Deployment, _ int) []time.Duration {
		return printed(b, d.Thread("t", "shell"), script)
	})
}
