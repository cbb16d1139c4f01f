package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

const (
	familySize = 50
	// Each parent has this many tasks, which makes the family three levels.
	familyBreadth = 7
	// A family takes seconds to start, so this caps -benchtime.
	familySamples = 5
)

// BenchmarkStopFamily runs from before the client publishes a Stop of the root until
// it hears stop.settled. Every member is in mid-turn, and obeys the cancel.
func BenchmarkStopFamily(b *testing.B) {
	withEachSync(b, func(b *testing.B, syncAlways bool) {
		b.Helper()
		r := newRig(b, syncAlways)
		var samples []time.Duration
		for r.b.Loop() {
			if len(samples) < familySamples {
				samples = append(samples, stopFamily(r.on(fmt.Sprint("family-", len(samples)))))
			}
		}
		slices.Sort(samples)
		r.b.ReportMetric(percentile(samples, 50), "p50-ms")
		r.b.ReportMetric(percentile(samples, 100), "max-ms")
		r.b.ReportMetric(float64(len(samples)), "samples")
		r.b.ReportMetric(0, "ns/op")
	})
}

func stopFamily(r rig) time.Duration {
	r.thread.Send("go")
	turns := []*puppet.Turn{r.Puppet.Turn()}
	for parent := 0; len(turns) < familySize; parent++ {
		tools := turns[parent].Tools()
		for range min(familyBreadth, familySize-len(turns)) {
			tools.StartTask("puppet", "go")
			turns = append(turns, r.Puppet.Turn())
		}
	}
	for _, turn := range turns {
		turn.Say("working")
		r.await("agent.text")
	}

	start := time.Now()
	r.publish(new(contracts.Stop))
	settled := r.await("stop.settled")
	took := time.Since(start)

	require.Equal(r.b, contracts.StopStopped, settled.(*contracts.StopSettled).Outcome)
	require.False(r.b, slices.ContainsFunc(turns, (*puppet.Turn).Alive), "an agent outlived the Stop")
	require.Empty(r.b, r.AgentProcesses())
	require.Len(r.b, r.thread.Await("stop.requested").Data.(*contracts.StopRequested).Epochs, familySize)
	return took
}
