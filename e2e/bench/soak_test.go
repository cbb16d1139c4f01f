package bench

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/e2e/internal/harness"
)

var soakFor = flag.Duration("soak.for", time.Hour, "how long TestSoak lasts")

const soakSamples, printEvery = 120, 6

// A gauge is something that a leak would raise, and its samples so far.
type gauge struct {
	name    string
	read    func() float64
	samples []float64
}

// levels are the medians of the second quarter and of the last. The first is for warming up.
func (g *gauge) levels() (warm, last float64) {
	quarter := len(g.samples) / 4
	return median(g.samples[quarter : 2*quarter]), median(g.samples[len(g.samples)-quarter:])
}

// flat allows a tenth, and 2 more for the sake of small numbers.
func (g *gauge) flat() bool {
	warm, last := g.levels()
	return last <= 1.1*warm+2
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func TestALeakIsNotFlat(t *testing.T) {
	flat := func(samples ...float64) bool { return (&gauge{samples: samples}).flat() }
	assert.True(t, flat(5, 20, 35, 40, 41, 40, 42, 41, 43, 42, 90, 43), "a warm-up and a spike")
	assert.False(t, flat(40, 42, 44, 46, 48, 50, 52, 54, 56, 58, 60, 62), "a slow leak")
	assert.False(t, flat(40, 40, 40, 40, 40, 40, 40, 40, 60, 60, 60, 60), "a step")
}

func soak(t *testing.T) []*gauge {
	t.Helper()
	config := fmt.Sprintf("agents: {trivial: {command: [%q]}}", harness.Program(t, "bench/cmd/trivial"))
	d := harness.Start(t, harness.Options{Config: config, SyncAlways: true, HTTP: true, Monitor: true})
	gauges := gaugesOf(t, d)

	ctx, enough := context.WithCancel(t.Context())
	defer enough()
	load, ctx := errgroup.WithContext(ctx)
	for _, c := range chores(d) {
		load.Go(func() error { return c.repeat(ctx) })
	}

	fmt.Printf("%8s %23s %23s %23s %23s %7s\n", "", "dispatch", "execution", "approval", "projection", "NATS")
	fmt.Printf("%8s%[2]s%[2]s%[2]s%[2]s consumers\n", "time", "     MiB gorout.   files")
	start, ticks := time.Now(), time.Tick(*soakFor/soakSamples)
	for n := 1; n <= soakSamples && ctx.Err() == nil; n++ {
		<-ticks
		row := fmt.Sprintf("%8s", time.Since(start).Round(time.Second))
		for _, g := range gauges {
			g.samples = append(g.samples, g.read())
			row += fmt.Sprintf(" %7.0f", g.samples[n-1])
		}
		if n%printEvery == 0 {
			fmt.Println(row)
		}
	}
	enough()
	require.NoError(t, load.Wait())
	require.Empty(t, d.DeadLetters())
	return gauges
}

// repeat finishes the round in which ctx ends.
func (c chore) repeat(ctx context.Context) error {
	ticks := time.Tick(c.every)
	for n := 0; ; n++ {
		select {
		case <-ctx.Done():
			fmt.Println(n, c.name)
			return nil
		case <-ticks:
		}
		patient, cancel := context.WithTimeout(context.WithoutCancel(ctx), harness.Patience)
		err := c.round(patient, n)
		cancel()
		if err != nil {
			return fmt.Errorf("%s, round %d: %w", c.name, n, err)
		}
	}
}

func gaugesOf(t *testing.T, d *harness.Deployment) (gauges []*gauge) {
	t.Helper()
	add := func(name string, read func() float64) { gauges = append(gauges, &gauge{name: name, read: read}) }
	for _, s := range services(d) {
		add(s.Name+" MiB", func() float64 { return metric(t, s, "process_resident_memory_bytes") / (1 << 20) })
		add(s.Name+" goroutines", func() float64 { return metric(t, s, "go_goroutines") })
		add(s.Name+" descriptors", func() float64 { return metric(t, s, "process_open_fds") })
	}
	add("consumers", func() float64 {
		account, err := d.JS.AccountInfo(t.Context())
		require.NoError(t, err)
		return float64(account.Consumers)
	})
	return gauges
}

func services(d *harness.Deployment) []*harness.Service {
	return []*harness.Service{d.Dispatch, d.Node, d.Approval, d.Projection}
}

func metric(t *testing.T, s *harness.Service, name string) float64 {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, s.MonitorURL()+"/metrics", http.NoBody)
	require.NoError(t, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	line := regexp.MustCompile(`\n` + name + ` (\S+)`).FindSubmatch(page)
	require.NotNil(t, line, "%s has no metric %s", s.Name, name)
	value, err := strconv.ParseFloat(string(line[1]), 64)
	require.NoError(t, err)
	return value
}
