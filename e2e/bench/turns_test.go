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

type starter func(*testing.B) contender

type entrant struct {
	name  string
	start starter
}

// These name the other contenders' servers, which `make bench` installs.
const (
	restateVariable  = "BELAY_RESTATE"
	temporalVariable = "BELAY_TEMPORAL"
)

// contenders has Restate and Temporal too, each with the build tag of its name.
var contenders = []entrant{
	{"belay", belay(oneServer, byAPI)},
	{"belay-cmd", belay(oneServer, byInbox)},
	{"floor", floor(oneServer)},
	{"belay-cluster", belay(threeServers, byAPI)},
	{"floor-cluster", floor(threeServers)},
	{"direct", startDirect},
}

// BenchmarkTurn gives each contender the same job, with every write synced. The delay
// runs from before a send until a warm agent has read the prompt, with one thread at
// work. Then all 64 take turns as fast as they can.
func BenchmarkTurn(b *testing.B) {
	for _, c := range contenders {
		b.Run(c.name, func(b *testing.B) {
			turn := c.start(b)
			for range warmUp {
				delay(b, turn)
			}
			sample(b, func() time.Duration { return delay(b, turn) })

			rate(b, turn, time.Second) // It starts the other agents.
			b.ReportMetric(rate(b, turn, *lasting/2), "turns/s")
		})
	}
}

// BenchmarkVerdict runs from before the agent announces a call and asks permission for
// it, until it has read that a rule allows it.
func BenchmarkVerdict(b *testing.B) {
	turn := belayTurns(b, startTrivial(b, oneServer), byAPI, trivial.Ask)
	verdict := func() time.Duration {
		reply, err := turn(threadNames[0])
		require.NoError(b, err)
		waited, err := time.ParseDuration(reply)
		require.NoError(b, err, "the agent was not allowed its call")
		return waited
	}
	for range warmUp {
		verdict()
	}
	sample(b, verdict)
}

// warmUp is the number of samples that are thrown away.
const warmUp = 50

func delay(b *testing.B, turn contender) time.Duration {
	b.Helper()
	time.Sleep(trivial.Lull) //nolint:forbidigo // The turn before may have work under way.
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
