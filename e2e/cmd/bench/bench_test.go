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
BenchmarkTurn/belay-2          1000  2 p50-ms  4.1 p99-ms  900 turns/s
BenchmarkTurn/belay-cmd-2      1000  9 p50-ms  9 p99-ms  9000 turns/s
BenchmarkTurn/restate-2        1000  3 p50-ms  4 p99-ms  800 turns/s
BenchmarkTurn/tuned-restate-2  1000  2 p50-ms  5 p99-ms  1000 turns/s
BenchmarkVerdict-2             1000  4 p50-ms
BenchmarkStop/idle-2           1000  25 p50-ms
BenchmarkStop/loaded-2         1000  50 p50-ms
BenchmarkStop/fork-2           --- FAIL: BenchmarkStop/fork
BenchmarkStopFamily/size=1-2   1000  10 p50-ms
BenchmarkStopFamily/size=50-2  1000  51 p50-ms
BenchmarkChunks-2              1000  9000 chunks/s  4 p50-ms  49 p99-ms
BenchmarkUp-2                  1000  0 idle-CPU-%  61 idle-RSS-MiB
BenchmarkManyThreads-2         1000  4 large-cold-ms  2 small-cold-ms  160 large-memory-MiB  100 small-memory-MiB
BenchmarkRealTurn/codex-2      30  22 belay-instant-ms  20 direct-instant-ms  1002 belay-second-ms  1000 direct-second-ms
`)
	assert.Equal(t, "2 × Some CPU, linux/amd64", r.Machine)
	verdicts := map[string]string{}
	for _, m := range r.Measures {
		verdicts[m.Name] = m.Verdict
	}
	for name, want := range map[string]string{
		"Turns a second, against Restate":                           missed,
		"Send to prompt, p50, against Restate":                      met,
		"Send to prompt, p99, against Restate":                      missed,
		"Turns a second, against three commits alone":               unmeasured,
		"A rule's verdict, against a send":                          met,
		"Stop to settled, p50":                                      missed,
		"Stop under full load, against idle":                        met,
		"Stop beside a fork, against idle":                          unmeasured,
		"Stop of a family of 50, against one":                       missed,
		"Chunk to watcher, p99":                                     met,
		"Chunks streamed meanwhile":                                 missed,
		"belay up, idle share of a core":                            met,
		"belay up, idle RSS":                                        missed,
		"Ten times the threads, cold load":                          met,
		"Ten times the threads, services' memory":                   missed,
		"Ten times the history, cold load":                          unmeasured,
		"Warm turn of codex, model answers at once, added by Belay": missed,
		"Warm turn of codex, model takes 1 s, added by Belay":       met,
	} {
		assert.Equal(t, want, verdicts[name], name)
	}

	var table bytes.Buffer
	require.NoError(t, r.print(&table))
	assert.Regexp(t, `Turns a second, against Restate +0.9 × +at least 1 × +missed`, table.String())
	assert.Contains(t, table.String(), "development server")
	assert.Contains(t, table.String(), "7 met, 8 missed")
	text, err := json.Marshal(r)
	require.NoError(t, err)
	assert.Contains(t, string(text), `"figure":null,"unit":"×","target":{"relation":"at most","bound":2},"verdict":"not measured"`)
}

func TestOutputWithoutResultsIsAnError(t *testing.T) {
	_, err := parse(strings.NewReader("PASS\n"))
	require.ErrorContains(t, err, "no benchmark")
}

func TestOnlyChoosesAmongThoseWithATarget(t *testing.T) {
	chosen, parts, err := choose("^Turn|Stop/idle")
	require.NoError(t, err)
	require.Len(t, chosen, 1)
	assert.Equal(t, []string{"Turn", "Stop", "StopFamily"}, chosen[0].benchmarks)
	assert.Equal(t, "/idle", parts)

	_, _, err = choose("Failover")
	require.ErrorContains(t, err, "none of Turn, Verdict")
}

func TestTheChartShowsEveryFigure(t *testing.T) {
	output := "cpu: R&D <1>\n"
	for c, names := range contenders {
		output += fmt.Sprintf("BenchmarkTurn/%s 1000 10%d p50-ms 20%[2]d p99-ms 30%[2]d turns/s\n", names[0], c)
	}
	var svg struct {
		Texts []string `xml:"text"`
	}
	require.NoError(t, xml.Unmarshal(draw(reportOn(t, output)), &svg))
	assert.Subset(t, svg.Texts, []string{"Belay, by belay.api", "Restate, tuned", "100 (200)", "108 (208)", "302", "308"})
	assert.Contains(t, strings.Join(svg.Texts, "\n"), "development server")
}
