package bench

import (
	"context"
	"flag"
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
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/pkg/client"
)

var forked = flag.Int("forked", 100_000, "how many commits the thread has that BenchmarkStop forks")

// BenchmarkStop runs from before the client sends a Stop until it hears stop.settled.
// The agent is in mid-turn, and obeys the cancel. Under load, 64 other threads take turns
// as fast as they can. Beside a fork, a long thread is forked again and again.
func BenchmarkStop(b *testing.B) {
	if runtime.GOOS != "linux" {
		b.Skip("only Linux proves that a tree is dead")
	}
	b.Run("idle", func(b *testing.B) { measureStops(b, startTrivial(b, oneServer)) })
	b.Run("loaded", func(b *testing.B) {
		d := startTrivial(b, oneServer)
		turn := belayTurns(b, d, byAPI, trivial.Answer)
		rate(b, turn, 0) // It starts the agents.
		stop := load(b, turn, threadNames...)
		measureStops(b, d)
		b.ReportMetric(stop(), "turns/s")
	})
	b.Run("fork", func(b *testing.B) {
		d := startTrivial(b, harness.Options{})
		seedLongThread(b, d, "long", *forked)
		d.Outage(d.NATS.SyncAlways)
		fork := func(source string) (string, error) {
			_, err := d.Client.Do(b.Context(), client.NewID(), &contracts.Fork{From: source})
			return "", err
		}
		stop := load(b, fork, "long")
		measureStops(b, d)
		b.ReportMetric(stop(), "forks/s")
	})
}

// seedLongThread stores an agent's words in the middle of a real run, a commit for each,
// as dispatch would. It returns once dispatch has a snapshot, and projection has read them all.
func seedLongThread(b *testing.B, d *harness.Deployment, thread string, commits int) {
	b.Helper()
	r := rigOf(b, d).on(thread)
	r.publish(toTrivial(trivial.Wait))
	r.await("agent.text")
	require.NoError(b, r.live.Unsubscribe())
	events := r.thread.Events()
	said := events[len(events)-1]
	for range commits {
		said.Seq++
		body, err := contracts.MessagePack.Marshal(journal.Record{
			Commit: contracts.Commit{Version: contracts.FormatVersion, Seq: said.Seq, Events: []contracts.Event{said}}, Runs: 1,
		})
		require.NoError(b, err)
		_, err = d.JS.Publish(b.Context(), contracts.EventsSubject(r.thread.Ref), body)
		require.NoError(b, err)
	}
	require.NoError(b, user{Client: d.Client}.stop(b.Context(), thread))
	awaitProjection(b, d.Client, thread)
}

// leastStops are taken however long that lasts.
const leastStops = 20

func measureStops(b *testing.B, d *harness.Deployment) {
	b.Helper()
	r, others := rigOf(b, d).on("t"), trivialAgents(b, d)
	var samples []time.Duration
	var requested []float64
	// Each sample has to start an agent, which is slow under load.
	for began := time.Now(); b.Loop(); {
		if len(samples) >= leastStops && time.Since(began) > *lasting {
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

// load keeps the threads taking turns until stop.
func load(b *testing.B, turn contender, threads ...string) (stop func() (turnsPerSecond float64)) {
	b.Helper()
	ctx, cancel := context.WithCancel(b.Context())
	var turns atomic.Int64
	var g errgroup.Group
	start := time.Now()
	for _, thread := range threads {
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
