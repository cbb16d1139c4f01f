package scenarios

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
	"github.com/belay-run/belay/internal/clocktest"
)

func TestAnOutageOfHalfTheNodeTTLCostsNoRun(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*harness.Deployment) (fail, mend func()){
		"the server restarts": func(d *harness.Deployment) (fail, mend func()) { return d.NATS.Stop, d.NATS.Start },
		"the link is cut": func(d *harness.Deployment) (fail, mend func()) {
			link := d.Link(d.Node, d.Dispatch)
			return link.Cut, link.Mend
		},
		"the link falls silent": func(d *harness.Deployment) (fail, mend func()) {
			link := d.Link(d.Node, d.Dispatch)
			return link.Silence, link.Mend
		},
	} {
		t.Run(name, func(t *testing.T) {
			const ttl = 10 * time.Second
			gate := filepath.Join(t.TempDir(), "gate")
			d, streaming := start(t, harness.Options{Config: fmt.Sprintf(
				"execution: {cancel_grace: 10m, node_ttl: %s}\n%s", ttl, gatedPuppet(gate))})
			fail, mend := prepare(d)
			waiting, stopping, starting := d.Thread("waiting", "puppet"), d.Thread("stopping", "puppet"), d.Thread("starting", "puppet")
			speaker, asker, stopped := begin(d, streaming, "stream"), begin(d, waiting, "wait"), begin(d, stopping, "stop")
			permission := asker.Ask("c1", "make")
			waiting.AwaitPending("q1")
			stop := holdStop(stopping, stopped)
			require.NoError(t, os.WriteFile(gate, nil, 0o600))
			starting.Send("start")
			starting.Await("run.started")

			awaitOldestHeartbeat(t, d)
			speaker.Say("before, ")
			over := time.Now().Add(ttl / 2)
			fail()
			speaker.Say("during, ")
			stopped.EndCancelled()
			require.NoError(t, os.Remove(gate))
			clocktest.Outlast(over)
			mend()

			complete(t, d, starting, "r1", "start")
			requireStopped(t, stopping, stop)
			waiting.Answer("q1", contracts.Allow)
			require.Equal(t, "allow", permission.Outcome())
			asker.Update(puppet.Result("c1", "made"))
			asker.End()
			waiting.RequireEnd("r1", contracts.RunCompleted)
			endWith(speaker, "after")
			streaming.RequireEnd("r1", contracts.RunCompleted)
			require.Equal(t, "before, during, after", streaming.Reply("r1"))
		})
	}
}

func TestAfterALongOutageTheNodesHaveTimeToReportWhatTheyKilled(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "execution: {cancel_grace: 10m, stop_timeout: 4s, node_ttl: 4s}"})
	link, stopping := d.Link(d.Node), d.Thread("stopping", "puppet")
	turn := begin(d, thread, "work")
	stop := holdStop(stopping, begin(d, stopping, "work"))

	link.Cut()
	expired := time.Now().Add(5 * time.Second)
	d.NATS.Stop()
	clocktest.Outlast(expired)
	d.NATS.Start()
	require.False(t, turn.Alive())
	// Dispatch is back first, and sees a key that has expired and a deadline that has passed.
	// Only a sweep fires a schedule, so the second firing shows that a whole one has missed the node.
	clock := schedule(thread, "later", contracts.Timing{Cron: "@every 1s"})
	first := thread.Await("schedule.fired")
	thread.Await("schedule.fired", func(e contracts.Event) bool { return e.Seq > first.Seq })
	thread.Do(&contracts.Unschedule{Schedule: clock})
	link.Mend()

	require.Contains(t, thread.RequireEnd("r1", contracts.RunFailed).Error, "heartbeat")
	requireStopped(t, stopping, stop)
	require.Empty(t, harness.All[*contracts.ThreadQuarantined](thread))
}

// gatedPuppet configures a puppet that does not start while a file exists.
func gatedPuppet(gate string) string {
	return fmt.Sprintf(`agents: {puppet: {command: [sh, -c, 'while [ -e "$0" ]; do sleep 0.05; done; exec "$@"', %q]}}`, gate)
}

// awaitOldestHeartbeat returns just before a renewal, which is the worst time for an outage.
func awaitOldestHeartbeat(t *testing.T, d *harness.Deployment) {
	t.Helper()
	nodes, err := d.JS.KeyValue(t.Context(), contracts.BucketNodes)
	require.NoError(t, err)
	renewals, err := nodes.WatchAll(t.Context(), jetstream.IgnoreDeletes())
	require.NoError(t, err)
	last, _, next := <-renewals.Updates(), <-renewals.Updates(), <-renewals.Updates() // A nil ends the current values.
	require.NoError(t, renewals.Stop())
	clocktest.Outlast(next.Created().Add(next.Created().Sub(last.Created()) * 9 / 10))
}
