package main

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func reportOn(t *testing.T, output string) *report {
	t.Helper()
	in, err := parse(strings.NewReader(output))
	require.NoError(t, err)
	return judge(in)
}

func TestVerdicts(t *testing.T) {
	r := reportOn(t, `goos: linux
goarch: amd64
cpu: Some CPU
BenchmarkTurn/sync=always/belay-2           200  3 p50-ms  9.1 p99-ms  500 turns/s
BenchmarkTurn/sync=always/floor-2           200  2 p50-ms  6 p99-ms  1000 turns/s
BenchmarkTurn/sync=always/tuned-temporal-2  200  9 p50-ms  20 p99-ms  100 turns/s
BenchmarkTurn/sync=default/belay-2          200  1 p50-ms  2 p99-ms  900 turns/s
BenchmarkStop/sync=always/idle-2            200  25 p50-ms
BenchmarkStop/sync=always/loaded-2          200  50 p50-ms
BenchmarkStop/sync=default/idle-2           --- FAIL: BenchmarkStop/sync=default/idle
BenchmarkChunks/sync=always-2               200  9000 chunks/s  4 p50-ms  49 p99-ms
BenchmarkUp-2                               200  0 idle-CPU-%  61 idle-RSS-MiB
BenchmarkManyThreads-2                      200  3 large-cold-ms  2 small-cold-ms  160 large-memory-MiB  100 small-memory-MiB
BenchmarkRealTurn/codex-2                   30  22 belay-instant-ms  20 direct-instant-ms  1002 belay-second-ms  1000 direct-second-ms
`)
	assert.Equal(t, "2 × Some CPU, linux/amd64", r.Machine)
	verdicts := map[string]string{}
	for _, m := range r.Measures {
		verdicts[m.Sync+": "+m.Name] = m.Verdict
	}
	for name, want := range map[string]string{
		"always: Send to prompt, p50, against the hops alone":               met,
		"always: Send to prompt, p99, against the hops alone":               missed,
		"always: Send to prompt, p50, against tuned Temporal":               met,
		"always: Send to prompt, p99, against tuned Temporal":               missed,
		"always: Turns a second, against the hops alone":                    met,
		"always: Turns a second, against tuned Temporal":                    missed,
		"default: Turns a second, against tuned Temporal":                   unmeasured,
		"always: Stop to settled, p50":                                      missed,
		"always: Stop to settled under full load, p50":                      met,
		"default: Stop to settled, p50":                                     unmeasured,
		"always: Chunk to watcher, p99":                                     met,
		"always: Chunks streamed meanwhile":                                 missed,
		"always: belay up, idle share of a core":                            met,
		"always: belay up, idle RSS":                                        missed,
		"default: Ten times the threads, cold load":                         met,
		"default: Ten times the threads, services' memory":                  missed,
		"default: Ten times the history, cold load":                         unmeasured,
		"always: Warm turn of codex, model answers at once, added by Belay": missed,
		"always: Warm turn of codex, model takes 1 s, added by Belay":       met,
	} {
		assert.Equal(t, want, verdicts[name], name)
	}

	var table bytes.Buffer
	require.NoError(t, r.print(&table))
	assert.Regexp(t, `p99, against the hops alone +always +1.52 × +at most 1.5 × +missed`, table.String())
	assert.Contains(t, table.String(), "development server")
	assert.Contains(t, table.String(), "8 met, 8 missed")
	text, err := json.Marshal(r)
	require.NoError(t, err)
	assert.Contains(t, string(text), `"figure":null,"unit":"ms","target":{"relation":"under","bound":25},"verdict":"not measured"`)
}

func TestOutputWithoutResultsIsAnError(t *testing.T) {
	_, err := parse(strings.NewReader("PASS\n"))
	require.ErrorContains(t, err, "no benchmark")
}

func TestOnlyChoosesAmongThoseWithATarget(t *testing.T) {
	chosen, parts, err := choose("^Turn|Stop/sync=always")
	require.NoError(t, err)
	require.Len(t, chosen, 1)
	assert.Equal(t, []string{"Turn", "Stop"}, chosen[0].benchmarks)
	assert.Equal(t, "/sync=always", parts)

	_, _, err = choose("Failover")
	require.ErrorContains(t, err, "none of Turn, Stop")
}

func TestTheChartShowsEveryFigure(t *testing.T) {
	output := "cpu: R&D <1>\n"
	for s, sync := range syncs {
		for c, names := range contenders {
			output += fmt.Sprintf("BenchmarkTurn/sync=%s/%s 200 1%d%d p50-ms 2%[3]d%[4]d p99-ms 3%[3]d%[4]d turns/s\n", sync, names[0], s, c)
		}
	}
	var svg struct {
		Texts []string `xml:"text"`
	}
	require.NoError(t, xml.Unmarshal(draw(reportOn(t, output)), &svg))
	assert.Subset(t, svg.Texts, []string{"Belay", "100 (200)", "114 (214)", "302", "314"})
	assert.Contains(t, strings.Join(svg.Texts, "\n"), "development server")
}
