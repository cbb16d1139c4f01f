package monitoring

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

func awaitReadiness(t *testing.T, s *harness.Service, want string) {
	t.Helper()
	eventually(t, func(c *assert.CollectT) { assert.Equal(c, want, get(t, s, "/readyz")) })
}

func TestWithoutNATSAServiceIsHealthyButNotReady(t *testing.T) {
	d := start(t, harness.Options{})
	d.NATS.Stop()
	for _, s := range services(d) {
		awaitReadiness(t, s, "503 "+s.Name+": not connected to NATS")
		assert.Equal(t, "200 ok", get(t, s, "/healthz"))
		awaitMetrics(t, s, `belay_ready{component="`+s.Name+`"} 0`)
	}
	assert.NotContains(t, scrape(t, d.Dispatch), "belay_nodes", "what cannot be read is absent")
	d.NATS.Start()
	for _, s := range services(d) {
		awaitReadiness(t, s, "200 ok")
	}
}

func TestADrainingNodeIsHealthyButNotReady(t *testing.T) {
	d := start(t, harness.Options{Config: "execution: {drain_timeout: 1h}"})
	thread := d.Thread("main", "puppet")
	thread.Send("work")
	turn := d.Puppet.Turn()
	d.Node.Terminate()
	awaitReadiness(t, d.Node, "503 execution: shutting down")
	assert.Equal(t, "200 ok", get(t, d.Node, "/healthz"))
	awaitMetrics(t, d.Node, `belay_node_free_slots{pool="default"} 0`, `belay_node_environments{pool="default"} 1`)
	turn.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
	d.Node.AwaitEnd()
	d.Node.Start()
}
