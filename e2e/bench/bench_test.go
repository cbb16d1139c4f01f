package bench

import (
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

var lasting = flag.Duration("lasting", 10*time.Second, "how long the benchmarks that go by the clock take samples")

// BenchmarkAskToVerdict runs from before the agent announces a call and asks
// permission for it, until its process has read the answer that a rule gave.
func BenchmarkAskToVerdict(b *testing.B) {
	measure(b, func(r rig) time.Duration {
		r.thread.Send("go")
		turn := r.Puppet.Turn()
		turn.Say("working")
		r.await("agent.text")

		start := time.Now()
		outcome := turn.Ask("c1", "go test ./...").Outcome()
		took := time.Since(start)

		require.Equal(r.b, "allow", outcome)
		require.NotEmpty(r.b, r.await("request.settled").(*contracts.RequestSettled).Rule)
		turn.Update(puppet.Result("c1", "ok"))
		turn.End()
		r.await("run.ended")
		return took
	})
}

// measure reports the percentiles of sample, under each of the server's ways to sync.
func measure(b *testing.B, sample func(rig) time.Duration) {
	b.Helper()
	withEachSync(b, func(b *testing.B, syncAlways bool) {
		b.Helper()
		r := newRig(b, syncAlways)
		sample(r) // The first creates the thread and starts the agent.

		var samples []time.Duration
		for r.b.Loop() {
			samples = append(samples, sample(r))
		}
		reportPercentiles(r.b, samples)
	})
}

// sample reports the percentiles of as many samples as -benchtime asks for.
func sample(b *testing.B, one func() time.Duration) {
	b.Helper()
	var samples []time.Duration
	for b.Loop() {
		samples = append(samples, one())
	}
	reportPercentiles(b, samples)
}

func withEachSync(b *testing.B, run func(b *testing.B, syncAlways bool)) {
	b.Helper()
	for _, sync := range []string{"always", "default"} {
		b.Run("sync="+sync, func(b *testing.B) { run(b, sync == "always") })
	}
}

func reportPercentiles(b *testing.B, samples []time.Duration) {
	b.Helper()
	slices.Sort(samples)
	b.ReportMetric(percentile(samples, 50), "p50-ms")
	b.ReportMetric(percentile(samples, 99), "p99-ms")
	b.ReportMetric(0, "ns/op") // It would count the steps between the samples.
}

// percentile is the nearest rank, in milliseconds.
func percentile(sorted []time.Duration, p int) float64 {
	return milliseconds(sorted[(len(sorted)*p+99)/100-1])
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// once is for a benchmark that decides by itself how much to do. Without a loop,
// package testing would run it again.
func once(b *testing.B) {
	b.Helper()
	for b.Loop() {
		continue
	}
	b.ReportMetric(0, "ns/op")
}

// A rig listens on the live subject, so that waiting puts no load on the server.
type rig struct {
	*harness.Deployment
	b      *testing.B
	thread *harness.Thread
	live   *nats.Subscription
}

func newRig(b *testing.B, syncAlways bool) rig {
	b.Helper()
	d := harness.Start(b, harness.Options{
		Config:     `approval: {rules: [{decision: allow, command: "go test *"}]}` + "\nexecution: {" + harness.AnyRepository + "}",
		SyncAlways: syncAlways, Puppet: puppet.Traits{Resume: true},
	})
	return rig{Deployment: d, b: b}.on("t")
}

// on returns a rig for another thread of the same deployment.
func (r rig) on(thread string) rig {
	var err error
	r.thread = r.Thread(thread, "puppet")
	r.live, err = r.Conn.SubscribeSync(contracts.LiveSubject(r.thread.Ref))
	require.NoError(r.b, err)
	return r
}

// publish does not wait for the receipt, which may come after what is measured.
func (r rig) publish(cmd contracts.Command) {
	body, err := contracts.JSON.Marshal(cmd)
	require.NoError(r.b, err)
	require.NoError(r.b, r.Conn.Publish(contracts.CommandSubject(r.thread.Ref, cmd.Verb()), body))
}

// await returns the data of the next event of a type.
func (r rig) await(eventType contracts.EventType) contracts.Payload {
	for {
		msg, err := r.live.NextMsg(harness.Patience)
		require.NoError(r.b, err, "waiting for %s", eventType)
		var commit contracts.Commit
		require.NoError(r.b, contracts.Unmarshal(msg.Data, &commit))
		for _, e := range commit.Events {
			if e.Type == eventType {
				return e.Data
			}
		}
	}
}
