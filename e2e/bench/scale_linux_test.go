package bench

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/bench/internal/trivial"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/pkg/client"
)

var scale = flag.Int("scale", 100_000, "how many threads BenchmarkManyThreads ends with, and how many events BenchmarkLongHistory")

// BenchmarkManyThreads compares a store of threads with one of ten times as many.
// Each is a copy of a real thread's turn and Stop, stored as one commit, and
// dispatch has loaded each once. Every write is synced.
func BenchmarkManyThreads(b *testing.B) {
	d := startTrivial(b, oneServer)
	original := d.Thread("original", "trivial")
	takeTurnsUntil(b, d, original.Thread, 1)
	events := original.Events()
	commit, err := contracts.MessagePack.Marshal(journal.Record{
		Commit: contracts.Commit{Version: contracts.FormatVersion, Seq: uint64(len(events)), Events: events}, Runs: 1,
	})
	require.NoError(b, err)

	crowd, err := client.New(d.Conn, "crowd")
	require.NoError(b, err)
	subject := func(thread string) string {
		return contracts.EventsSubject(contracts.Ref{Project: crowd.Project(), Thread: thread})
	}
	b.Cleanup(func() { // To verify them all would take longer than the rest.
		stream, err := d.JS.Stream(context.Background(), contracts.StreamEvents)
		require.NoError(b, err)
		require.NoError(b, stream.Purge(context.Background(), jetstream.WithPurgeSubject(subject("*"))))
	})

	threads := 0
	compareTenfold(b, d, crowd, func(size int) func(int) string {
		inParallel(b, size-threads, 16, func(ctx context.Context, n int) error {
			thread := fmt.Sprint("t", threads+n)
			if _, err := d.JS.Publish(ctx, subject(thread), commit); err != nil {
				return err
			}
			state, err := crowd.Get(ctx, thread)
			if err == nil && state.LastOutcome != contracts.RunCompleted {
				err = fmt.Errorf("%s is no copy of the original: %+v", thread, state)
			}
			return err
		})
		threads = size
		return func(round int) string { return fmt.Sprint("t", round*size/restarts) }
	})
}

// BenchmarkLongHistory compares a thread with itself at ten times the events, all
// of them from real turns. To save minutes, writes are not synced.
func BenchmarkLongHistory(b *testing.B) {
	d := startTrivial(b, harness.Options{})
	compareTenfold(b, d, d.Client, func(size int) func(int) string {
		takeTurnsUntil(b, d, "long", size)
		return func(int) string { return "long" }
	})
}

// takeTurnsUntil ends with a Stop, which holds the thread's queue.
func takeTurnsUntil(b *testing.B, d *harness.Deployment, thread string, events int) {
	b.Helper()
	r := rigOf(b, d).on(thread)
	for seq := uint64(0); seq < uint64(events); { //nolint:gosec // It is a count.
		seq = r.thread.Do(toTrivial(trivial.Answer)).Seq
		require.Equal(b, contracts.RunCompleted, r.await("run.ended").(*contracts.RunEnded).Outcome)
	}
	r.publish(new(contracts.Stop))
	require.NoError(b, provenDead(r.await("stop.settled").(*contracts.StopSettled)))
	require.NoError(b, r.live.Unsubscribe())
}

// A load replays up to 256 commits after a snapshot. These rounds go once through
// that cycle, so that it does not matter where in it a history has ended.
const restarts, commandsPerRestart = 16, 16

// compareTenfold has grow fill the store up to a size, and name the thread for each round.
func compareTenfold(b *testing.B, d *harness.Deployment, c *client.Client, grow func(size int) (threadFor func(round int) string)) {
	b.Helper()
	once(b)
	small := costs(b, d, c, grow(*scale/10))
	large := costs(b, d, c, grow(*scale))
	for name, unit := range map[string]string{"command": "ms", "cold": "ms", "memory": "MiB"} {
		b.ReportMetric(small[name], "small-"+name+"-"+unit)
		b.ReportMetric(large[name], "large-"+name+"-"+unit)
	}
}

// costs are the four services' RSS, and the median time to a command's receipt: for
// the first after a restart of dispatch, and for the others.
func costs(b *testing.B, d *harness.Deployment, c *client.Client, threadFor func(round int) string) map[string]float64 {
	b.Helper()
	awaitProjection(b, c, threadFor(0))
	var memory float64
	for _, s := range services(d) {
		memory += s.ResidentMebibytes()
	}

	var cold, warm []float64
	for round := range restarts {
		d.Dispatch.Restart()
		awaitDispatch(b, c)
		var took []float64
		for range commandsPerRestart / 2 {
			took = append(took, queueAndRemove(b, c, threadFor(round))...)
		}
		cold, warm = append(cold, took[0]), append(warm, took[1:]...)
	}
	return map[string]float64{"memory": memory, "cold": median(cold), "command": median(warm)}
}

// awaitDispatch keeps dispatch's own start from hiding a thread's load. It sends
// commands for threads that do not exist.
func awaitDispatch(b *testing.B, c *client.Client) {
	b.Helper()
	inParallel(b, 256, 16, func(ctx context.Context, n int) error {
		receipt, err := c.Do(ctx, fmt.Sprint("absent", n), new(contracts.Resume))
		if receipt.Code == contracts.CodeNotFound {
			return nil
		}
		return errors.Join(errors.New("a thread that does not exist was not refused"), err)
	})
}
