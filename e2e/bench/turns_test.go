package bench

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/e2e/bench/internal/trivial"
)

// A contender takes a message to the thread's agent, and returns the reply once the
// turn is over. The threads are those of threadNames, and each has a turn at a time.
type contender func(thread string) (reply string, err error)

var threadNames = func() (names []string) {
	for n := range 64 {
		names = append(names, fmt.Sprint("t", n))
	}
	return names
}()

type entrant struct {
	name  string
	start func(b *testing.B, syncAlways bool) contender
}

// contenders has Temporal too with the build tag temporal. Its SDK takes minutes to compile.
var contenders = []entrant{{"belay", startBelay}, {"floor", startFloor}, {"direct", startDirect}}

// BenchmarkTurn gives each contender the same job. The delay runs from before a
// send until a warm agent has read the prompt, with one thread at work. Then all 64
// take turns as fast as they can.
func BenchmarkTurn(b *testing.B) {
	withEachSync(b, func(b *testing.B, syncAlways bool) {
		b.Helper()
		for _, c := range contenders {
			b.Run(c.name, func(b *testing.B) {
				turn := c.start(b, syncAlways)
				for range 50 {
					delay(b, turn)
				}
				var samples []time.Duration
				for b.Loop() {
					samples = append(samples, delay(b, turn))
				}
				reportPercentiles(b, samples)

				rate(b, turn, time.Second) // It starts the other agents.
				b.ReportMetric(rate(b, turn, 8*time.Second), "turns/s")
			})
		}
	})
}

func delay(b *testing.B, turn contender) time.Duration {
	b.Helper()
	<-time.After(5 * time.Millisecond) // The turn before may have acks under way.
	sent := time.Now()
	reply, err := turn(threadNames[0])
	require.NoError(b, err)
	read, err := trivial.Time(reply)
	require.NoError(b, err)
	require.True(b, read.After(sent), "the reply is to an earlier message")
	return read.Sub(sent)
}

func rate(b *testing.B, turn contender, lasting time.Duration) float64 {
	b.Helper()
	var turns atomic.Int64
	var g errgroup.Group
	start := time.Now()
	for _, thread := range threadNames {
		g.Go(func() error {
			for first := true; first || time.Since(start) < lasting; first = false {
				if _, err := turn(thread); err != nil {
					return err
				}
				turns.Add(1)
			}
			return nil
		})
	}
	require.NoError(b, g.Wait())
	return float64(turns.Load()) / time.Since(start).Seconds()
}
