package monitoring

import (
	"encoding/hex"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
	"github.com/belay-run/belay/internal/auth"
	"github.com/belay-run/belay/pkg/client"
)

const senderSpan = "00f067aa0ba902b7"

// traceparent is that of a sampled trace whose id repeats one digit.
func traceparent(digit string) string {
	return "00-" + strings.Repeat(digit, 32) + "-" + senderSpan + "-01"
}

// collector receives OTLP over HTTP.
type collector struct {
	mu    sync.Mutex
	spans []*otlp.Span
}

func (c *collector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var data otlp.TracesData // It has the form of an export request.
	if body, err := io.ReadAll(r.Body); err != nil || proto.Unmarshal(body, &data) != nil || r.URL.Path != "/v1/traces" {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, resource := range data.ResourceSpans {
		for _, scope := range resource.ScopeSpans {
			c.spans = append(c.spans, scope.Spans...)
		}
	}
}

// paths returns a line for each span of a trace, with its ancestors from the sender down.
func (c *collector) paths(digit string) (paths []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var walk func(parent, path string)
	walk = func(parent, path string) {
		for _, span := range c.spans {
			if hex.EncodeToString(span.ParentSpanId) == parent && hex.EncodeToString(span.TraceId) == strings.Repeat(digit, 32) {
				paths = append(paths, path+span.Name)
				walk(hex.EncodeToString(span.SpanId), path+span.Name+" > ")
			}
		}
	}
	walk(senderSpan, "")
	return paths
}

func startTraced(t *testing.T, options harness.Options) (*harness.Deployment, *collector) {
	t.Helper()
	c := new(collector)
	server := httptest.NewServer(c)
	t.Cleanup(server.Close)
	options.Env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + server.URL}
	return start(t, options), c
}

func TestATraceFollowsAMessageThroughTheQueueAndARestart(t *testing.T) {
	d, traces := startTraced(t, harness.Options{})
	thread := d.Thread("main", "puppet")
	thread.Send("untraced")
	first := d.Puppet.Turn()
	send := &contracts.Send{Text: "canary", Mode: contracts.ModeQueue}
	for _, digit := range []string{"1", "2"} { // A retry in another trace is the same command.
		_, err := d.Client.Do(client.WithTraceparent(t.Context(), traceparent(digit)), "main", send)
		require.NoError(t, err)
	}
	first.End()

	turn := d.Puppet.Turn()
	permission := turn.Ask("a", "touch canary")
	raised := thread.Await("request.raised")
	thread.AwaitPending("q1")
	d.Dispatch.Restart()
	thread.Answer("q1", contracts.Allow)
	permission.Outcome()
	turn.Update(puppet.Result("a", "canary"))

	helper := turn.Spawn("canary")
	helper.Update(puppet.Edit("b", "canary.txt"))
	helper.Update(puppet.Result("b", "canary"))
	helper.End()

	turn.Tools().StartTask("puppet", "canary")
	task := d.Puppet.Turn()
	turn.End()
	thread.RequireEnd("r2", contracts.RunCompleted)
	task.Update(puppet.Call("a", "echo canary"))
	task.Update(puppet.Result("a", "canary"))
	task.End()
	d.Puppet.Turn().End() // The task's result wakes its parent.
	thread.RequireEnd("r4", contracts.RunCompleted)
	// A commit can be read before dispatch hears that it is stored, and only then does it make spans.
	awaitMetrics(t, d.Dispatch, `belay_runs_total{outcome="completed"} 3`)
	d.Dispatch.Restart()

	const run = "command send > run"
	assert.ElementsMatch(t, []string{
		"command send", run, run + " > start",
		run + " > tool execute", run + " > tool execute > wait approval", run + " > tool edit", run + " > tool other",
		run + " > run", run + " > run > start", run + " > run > tool execute",
		run + " > run", run + " > run > start",
	}, traces.paths("1"))
	assert.Len(t, traces.spans, len(traces.paths("1")), "no span is astray")
	for _, span := range traces.spans {
		assert.NotContains(t, span.String(), "canary")
	}
	wait := traces.spans[slices.IndexFunc(traces.spans, func(s *otlp.Span) bool { return s.Name == "wait approval" })]
	assert.EqualValues(t, raised.Time.UnixNano(), wait.StartTimeUnixNano)
	assert.EqualValues(t, thread.Await("request.settled").Time.UnixNano(), wait.EndTimeUnixNano)
}

func TestEveryWayInCarriesATraceparent(t *testing.T) {
	d, traces := startTraced(t, harness.Options{HTTP: true})
	thread := d.Thread("main", "puppet")
	thread.Send("work")
	d.Puppet.Turn()
	request := func(value string) {
		msg := &nats.Msg{Subject: contracts.APISubject(thread.Ref, contracts.VerbResume), Header: nats.Header{"TraceParent": {value}}}
		reply, err := d.Conn.RequestMsg(msg, harness.Patience)
		require.NoError(t, err)
		require.Contains(t, string(reply.Data), "accepted")
	}
	request(traceparent("1"))
	request("nonsense")
	request(strings.TrimSuffix(traceparent("4"), "01") + "00")

	header := http.Header{"Authorization": {"Bearer " + d.Token("sender")}, "Traceparent": {traceparent("2")}}
	require.Contains(t, fetch(t, http.MethodPost, d.Projection.URL()+"/v1/projects/default/threads/main/resume", "{}", header), "accepted")

	cli := exec.CommandContext(t.Context(), harness.Binary(t, "belay"), "queue", "resume", "main")
	cli.Env = []string{"NATS_URL=" + d.NATS.URL(), "NATS_CREDS=" + d.Creds.Creds(auth.Member("default", contracts.RoleSender)), "TRACEPARENT=" + traceparent("3")}
	out, err := cli.CombinedOutput()
	require.NoError(t, err, "%s", out)

	d.Dispatch.Restart()
	for _, digit := range []string{"1", "2", "3"} {
		assert.Equal(t, []string{"command resume"}, traces.paths(digit), "trace %s", digit)
	}
	assert.Len(t, traces.spans, 3, "one that is not valid, or not sampled, has no span")
}
