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

// sample reports the percentiles of as many samples as -benchtime asks for.
func sample(b *testing.B, one func() time.Duration) {
	b.Helper()
	var samples []time.Duration
	for b.Loop() {
		samples = append(samples, one())
	}
	reportPercentiles(b, samples)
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

// newRig starts a deployment for the puppet, with every write synced.
func newRig(b *testing.B) rig {
	b.Helper()
	d := harness.Start(b, harness.Options{Config: "execution: {" + harness.AnyRepository + "}", SyncAlways: true, Puppet: puppet.Traits{Resume: true}})
	return rigOf(b, d).on("t")
}

func rigOf(b *testing.B, d *harness.Deployment) rig {
	b.Helper()
	hearReceipts(b, d.Conn)
	return rig{Deployment: d, b: b}
}

// on returns a rig for another thread of the same deployment.
func (r rig) on(thread string) rig {
	var err error
	r.thread = r.Thread(thread, "puppet")
	r.live, err = r.Conn.SubscribeSync(contracts.LiveSubject(r.thread.Ref))
	require.NoError(r.b, err)
	return r
}

func (r rig) publish(cmd contracts.Command) {
	body, err := contracts.JSON.Marshal(cmd)
	require.NoError(r.b, err)
	require.NoError(r.b, byAPI(r.Conn, r.thread.Ref, cmd.Verb(), body))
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
