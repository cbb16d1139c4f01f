package bench

import (
	"context"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/bench/internal/trivial"
	"github.com/belay-run/belay/e2e/internal/harness"
)

// BenchmarkStop runs from before the client publishes a Stop until it hears
// stop.settled. The agent is in mid-turn, and obeys the cancel. Under load, 64
// other threads take turns as fast as they can.
func BenchmarkStop(b *testing.B) {
	if runtime.GOOS != "linux" {
		b.Skip("only Linux proves that a tree is dead")
	}
	withEachSync(b, func(b *testing.B, syncAlways bool) {
		b.Helper()
		b.Run("idle", func(b *testing.B) { measureStops(b, startTrivial(b, harness.Options{SyncAlways: syncAlways})) })
		b.Run("loaded", func(b *testing.B) {
			d := startTrivial(b, harness.Options{SyncAlways: syncAlways})
			stop := load(b, belayTurns(b, d, byAPI))
			measureStops(b, d)
			b.ReportMetric(stop(), "turns/s")
		})
	})
}

func measureStops(b *testing.B, d *harness.Deployment) {
	b.Helper()
	r, others := rig{Deployment: d, b: b}.on("t"), trivialAgents(b, d)
	var samples []time.Duration
	var requested []float64
	// Each sample has to start an agent, which is slow under load.
	for began := time.Now(); b.Loop(); {
		if len(samples) > 0 && time.Since(began) > *lasting {
			continue
		}
		r.publish(toTrivial(trivial.Wait))
		r.await("agent.text")
		require.Equal(b, others+1, trivialAgents(b, d))

		start := time.Now()
		r.publish(new(contracts.Stop))
		r.await("stop.requested")
		requested = append(requested, milliseconds(time.Since(start)))
		settled := r.await("stop.settled")
		samples = append(samples, time.Since(start))

		require.NoError(b, provenDead(settled.(*contracts.StopSettled)))
		require.Equal(b, others, trivialAgents(b, d))
	}
	reportPercentiles(b, samples)
	b.ReportMetric(median(requested), "requested-ms")
	b.ReportMetric(float64(len(samples)), "samples")
}

// trivialAgents counts those that live.
func trivialAgents(b *testing.B, d *harness.Deployment) (count int) {
	b.Helper()
	program := trivialAgent(b)
	for _, command := range d.AgentProcesses() {
		if strings.TrimSpace(command) == program {
			count++
		}
	}
	return count
}

// load warms every thread's agent, and keeps them all taking turns until stop.
func load(b *testing.B, turn contender) (stop func() (turnsPerSecond float64)) {
	b.Helper()
	rate(b, turn, 0)
	ctx, cancel := context.WithCancel(b.Context())
	var turns atomic.Int64
	var g errgroup.Group
	start := time.Now()
	for _, thread := range threadNames {
		g.Go(func() (err error) {
			for ; err == nil && ctx.Err() == nil; turns.Add(1) {
				_, err = turn(thread)
			}
			return err
		})
	}
	return func() float64 {
		cancel()
		require.NoError(b, g.Wait())
		return float64(turns.Load()) / time.Since(start).Seconds()
	}
}
