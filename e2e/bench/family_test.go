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

// Each parent has this many tasks, which makes a family of 50 three levels.
const familyBreadth = 7

// BenchmarkStopFamily runs from before the client sends a Stop of the root until
// it hears stop.settled. Every member is in mid-turn, and obeys the cancel.
func BenchmarkStopFamily(b *testing.B) {
	// A large family takes seconds to start, so it gets few samples.
	for _, family := range []struct{ size, samples int }{{1, 49}, {50, 9}} {
		b.Run(fmt.Sprint("size=", family.size), func(b *testing.B) {
			once(b)
			r := newRig(b)
			var samples []time.Duration
			for n := range family.samples {
				samples = append(samples, stopFamily(r.on(fmt.Sprint("family-", n)), family.size))
			}
			slices.Sort(samples)
			b.ReportMetric(percentile(samples, 50), "p50-ms")
			b.ReportMetric(percentile(samples, 100), "max-ms")
			b.ReportMetric(float64(len(samples)), "samples")
		})
	}
}

func stopFamily(r rig, familySize int) time.Duration {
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
