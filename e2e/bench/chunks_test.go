package bench

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/bench/internal/trivial"
	"github.com/belay-run/belay/e2e/internal/harness"
)

var streams = flag.Int("streams", 200, "how many threads stream in BenchmarkChunks")

// BenchmarkChunks has each of many agents write 50 chunks a second, for a watcher of
// its own. A sample runs from before a chunk is written until Watch has yielded it.
// An agent that is held up skips chunks, so the rate is reported too.
func BenchmarkChunks(b *testing.B) {
	once(b)
	u := user{Client: startTrivial(b, oneServer).Client}
	each := func(atOnce int, do func(ctx context.Context, n int, thread string) error) {
		inParallel(b, *streams, atOnce, func(ctx context.Context, n int) error { return do(ctx, n, fmt.Sprint("t", n)) })
	}
	each(8, func(ctx context.Context, _ int, thread string) error { return u.converse(ctx, thread) })

	const rampUp = 2 * time.Second
	from, heard := time.Now().Add(rampUp), make([][]time.Duration, *streams)
	each(*streams, func(ctx context.Context, n int, thread string) (err error) {
		heard[n], err = u.listen(ctx, thread, from, from.Add(*lasting))
		return err
	})
	each(8, func(ctx context.Context, _ int, thread string) error { return u.stop(ctx, thread) })

	samples := slices.Concat(heard...)
	require.NotEmpty(b, samples)
	reportPercentiles(b, samples)
	b.ReportMetric(float64(len(samples))/lasting.Seconds(), "chunks/s")
	b.ReportMetric(float64(*streams)/trivial.StreamEvery.Seconds(), "offered/s")
}

// listen sets an agent streaming, and returns the delay of every chunk that it
// wrote between two times, however late that arrives.
func (u user) listen(ctx context.Context, thread string, from, to time.Time) (delays []time.Duration, _ error) {
	sent, err := u.Do(ctx, thread, toTrivial(trivial.Stream))
	if err != nil {
		return nil, err
	}
	var text string
	var previous time.Time
	for e, err := range u.Watch(ctx, thread, sent.Seq) {
		if err != nil {
			return nil, err
		}
		arrived := time.Now()
		if said, ok := e.Data.(*contracts.AgentText); ok {
			text += said.Text
		}
		// An event may hold several stamps, and end within one.
		for stamp, rest, whole := strings.Cut(text, " "); whole; stamp, rest, whole = strings.Cut(text, " ") {
			written, err := trivial.Time(stamp)
			switch {
			case err != nil || !written.After(previous):
				return nil, fmt.Errorf("the chunk %q of %s is garbled or out of order", stamp, thread)
			case written.After(to):
				return delays, nil
			case written.After(from):
				delays = append(delays, arrived.Sub(written))
			}
			text, previous = rest, written
		}
	}
	return nil, fmt.Errorf("watching %s: %w", thread, ctx.Err())
}

// inParallel calls do for each number below count.
func inParallel(b *testing.B, count, atOnce int, do func(ctx context.Context, n int) error) {
	b.Helper()
	g, ctx := errgroup.WithContext(b.Context())
	g.SetLimit(atOnce)
	for n := range count {
		g.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, *lasting+harness.Patience)
			defer cancel()
			return do(ctx, n)
		})
	}
	require.NoError(b, g.Wait())
}
