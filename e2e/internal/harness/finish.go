package harness

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/verify"
)

// AgentProcesses returns the command lines of the agents' processes that live, at any depth.
func (d *Deployment) AgentProcesses() []string {
	return slices.DeleteFunc(marked(d.mark), func(command string) bool { return strings.Contains(command, d.configFile()) })
}

// AwaitNoAgents waits until no process of an agent lives.
func (d *Deployment) AwaitNoAgents() {
	d.tb.Helper()
	require.EventuallyWithT(d.tb, func(c *assert.CollectT) { assert.Empty(c, d.AgentProcesses()) }, Patience, pollEvery)
}

// finish shuts the deployment down, and checks what every test must leave behind.
func (d *Deployment) finish() {
	defer func() {
		for _, s := range d.running() {
			s.Kill()
		}
		if d.tb.Failed() {
			d.dump()
		}
	}()
	if d.tb.Failed() {
		return
	}
	// Nodes go first, because dispatch must hear of their teardowns.
	for _, s := range d.running() {
		if s.Name == "execution" {
			s.Stop()
		}
	}
	// No stream shows the input that dispatch has under way, so it runs until the audit is over.
	grace := pollEvery
	if slices.ContainsFunc(d.running(), func(s *Service) bool { return s.Name == "dispatch" }) {
		d.Until("the inbox is empty", func() bool { return d.stream(contracts.StreamInbox).CachedInfo().State.Msgs == 0 })
		grace = verify.DefaultGrace
	}
	d.verify(grace)
	for _, s := range d.running() {
		s.Stop()
	}
	for _, s := range d.services {
		assert.False(d.tb, strings.Contains(s.Log(), "WARNING: DATA RACE"), "%s has a data race", s.Name)
		assert.False(d.tb, !d.NATS.lossy && strings.Contains(s.Log(), "the store has lost commits"), "%s finds a loss where there was none", s.Name)
	}
	d.AwaitNoAgents()
}

// verify is `belay verify`, and also lets nothing outlast the nodes.
func (d *Deployment) verify(grace time.Duration) {
	report, err := verify.Deployment(context.Background(), d.Conn, verify.Options{Grace: grace})
	require.NoError(d.tb, err)
	assert.Empty(d.tb, report.Violations, "a guarantee is broken")
	assert.Zero(d.tb, report.Running, "a run or a subagent has not ended")
	assert.Zero(d.tb, report.Stopping, "a Stop has not settled")
}

func (d *Deployment) running() []*Service {
	return slices.DeleteFunc(slices.Clone(d.services), func(s *Service) bool { return s.cmd == nil })
}

func (d *Deployment) dump() {
	const lastEvents = 150
	var out strings.Builder
	// The logs matter most when the journals cannot be read.
	defer func() {
		d.Puppet.Dump(&out)
		for _, s := range d.services {
			fmt.Fprintf(&out, "--- %s\n%s", filepath.Base(s.Data), s.Log())
		}
		d.tb.Log("\n" + out.String())
	}()
	for _, thread := range d.journals() {
		fmt.Fprintf(&out, "--- thread %s\n", thread.Ref)
		events := thread.Events()
		for _, e := range events[max(0, len(events)-lastEvents):] {
			data, _ := contracts.JSON.Marshal(e.Data) // It has just been decoded.
			fmt.Fprintf(&out, "%3d %s %-3s %-3s %s %.400s\n", e.Seq, e.Time.Format("04:05.000"), e.Child, e.Run, e.Type, data)
		}
	}
}
