package monitoring

import (
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

func TestMetricsCountEachThingOnce(t *testing.T) {
	d := start(t, harness.Options{Config: "execution: {max_environments: 3}"})
	thread := d.Thread("main", "puppet")
	send := &contracts.Send{Text: "work"}
	thread.Do(send)
	thread.Do(send)
	turn := d.Puppet.Turn()
	permission := turn.Ask("a", "make")
	thread.AwaitPending("q1")
	awaitMetrics(t, d.Node, `belay_node_free_slots{pool="default"} 2`, `belay_node_slots{pool="default"} 3`)
	awaitMetrics(t, d.Dispatch, `belay_backlog{queue="runs"} 0`, "belay_nodes 1")

	d.Projection.Stop()
	require.NoError(t, os.RemoveAll(d.Projection.Data+"/projection"))
	d.Projection.Start()
	awaitMetrics(t, d.Projection, "belay_open_requests 1", `belay_threads{status="waiting"} 1`, "belay_projection_lag_commits 0")
	assert.NotEqual(t, "0", scrape(t, d.Projection)["belay_open_request_oldest_seconds"])

	thread.Answer("q1", contracts.Allow)
	permission.Outcome()
	turn.Update(puppet.Result("a", "made"))
	turn.EndHaving(70, 5)
	thread.RequireEnd("r1", contracts.RunCompleted)
	awaitMetrics(t, d.Node, `belay_node_free_slots{pool="default"} 3`, `belay_node_environments{pool="default"} 1`)
	thread.AwaitStop(thread.Stop())
	thread.AwaitStop(thread.Stop())
	_, err := d.JS.Publish(t.Context(), contracts.CommandSubject(thread.Ref, "made-up"), []byte(`{"id": "x"}`))
	require.NoError(t, err)
	awaitMetrics(t, d.Dispatch,
		`belay_commands_total{result="accepted",verb="send"} 1`, `belay_commands_total{result="invalid",verb="unknown"} 1`,
		`belay_runs_total{outcome="completed"} 1`, `belay_tool_calls_total{outcome="completed"} 1`, `belay_requests_total{outcome="allowed"} 1`,
		`belay_stops_total{outcome="stopped"} 1`, `belay_stops_total{outcome="not_running"} 1`,
		`belay_tokens_total{direction="input"} 70`, `belay_tokens_total{direction="output"} 5`,
		"belay_run_start_seconds_count 1", "belay_stop_seconds_count 1", "belay_dead_letters 1")
	awaitMetrics(t, d.Projection, "belay_open_requests 0", "belay_open_request_oldest_seconds 0")

	d.Dispatch.Restart()
	thread.Do(send)
	awaitMetrics(t, d.Dispatch, `belay_runs_total{outcome="completed"} 0`, `belay_tokens_total{direction="input"} 0`, "belay_dead_letters 1")
	assert.NotContains(t, scrape(t, d.Dispatch), `belay_commands_total{result="accepted",verb="send"}`)
}

func TestMetricsCountCostsAndCauses(t *testing.T) {
	d := start(t, harness.Options{})
	thread := d.Thread("main", "puppet")
	thread.Send("work")
	turn := d.Puppet.Turn()
	turn.Update(puppet.Cost(0.25))
	turn.Update(puppet.Cost(0.75))
	turn.EndWith(puppet.Object{"stopReason": "max_tokens"})
	require.True(t, thread.RequireEnd("r1", contracts.RunFailed).Usage.Partial, "the agent gave no tokens")
	awaitMetrics(t, d.Dispatch, `belay_cost_total{currency="USD"} 0.75`, `belay_run_failures_total{cause="cut_off"} 1`, "belay_partial_usage_total 1")
}

func TestGaugesShowWhatIsStuck(t *testing.T) {
	d := start(t, harness.Options{Config: "{execution: {node_ttl: 5s}, nats: {max_store: 1GiB}}"})
	second := d.Add("dispatch")
	thread, homeless := d.Thread("main", "puppet"), d.Thread("homeless", "puppet")
	homeless.Setup.Pool = "empty"
	homeless.Send("wait")
	thread.Send("work")
	d.Approval.Stop()
	turn := d.Puppet.Turn()
	turn.Update(puppet.Call("busy", "grep -r TODO")) // A run that only waits would pause.
	turn.Ask("a", "make")
	for _, replica := range []*harness.Service{d.Dispatch, second} {
		awaitMetrics(t, replica, `belay_backlog{queue="runs"} 1`, `belay_backlog{queue="screening"} 1`, "belay_store_limit_bytes 1.073741824e+09")
	}
	second.Stop()
	d.Approval.Start()
	homeless.AwaitStop(homeless.Stop())

	d.Node.Kill()
	thread.Await("thread.quarantined")
	awaitMetrics(t, d.Dispatch, "belay_nodes 0", `belay_runs_total{outcome="abandoned"} 1`)
	awaitMetrics(t, d.Projection, "belay_quarantines 1")
	d.Node.Start()
	thread.Await("thread.recovered")
	awaitMetrics(t, d.Projection, "belay_quarantines 0")
}

func TestAGaugeShowsAReportThatIsStuckThoughItIsNotStored(t *testing.T) {
	d := start(t, harness.Options{})
	link, thread := d.Link(d.Dispatch), d.Thread("main", "puppet")
	thread.Send("work")
	turn := d.Puppet.Turn()
	gate := link.Withhold("PUB " + contracts.EventsSubject(thread.Ref))
	turn.End()
	gate.AwaitArrival()
	eventually(t, func(c *assert.CollectT) {
		series := scrape(t, d.Dispatch)
		age, _ := strconv.ParseFloat(series["belay_decision_oldest_seconds"], 64) // One that is absent is 0.
		assert.GreaterOrEqual(c, age, 1.0)
		assert.Equal(c, "0", series["belay_inbox_oldest_seconds"])
	})

	gate.Open()
	thread.RequireEnd("r1", contracts.RunCompleted)
	awaitMetrics(t, d.Dispatch, "belay_decision_oldest_seconds 0", `belay_backlog{queue="runs"} 0`)
	require.Len(t, thread.Work(), 1, "the item of the warm environment is no backlog")
}
