package thread_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "rewrite the transcripts with what happens now")

// situations are the steps that "given" lines refer to by name.
var situations = map[string]string{
	"starting":       "send m1; claim",
	"running":        "starting; report ready; report",
	"steerable":      "starting; report ready steerable; report",
	"walled":         "starting; report ready steerable walls=all; report",
	"connecting":     "running; report call c1 running, connect a; screen q1",
	"setting up":     "starting; report connect a; screen q1",
	"warm":           "running; report finished",
	"saved":          "running; report saved 1, finished",
	"cold":           "saved; report closing idle, released",
	"omitting":       "running; report saved 1 omit=big.iso, finished; report closing idle, released",
	"two runs":       "saved; send m2; claim; report; report saved 2, finished",
	"two cold runs":  "two runs; report closing idle, released",
	"asking":         "running; report call c1, ask c1; screen q1",
	"pausing":        "asking; tick 5m",
	"paused":         "pausing; report released",
	"continuing":     "paused; answer q1 allow; claim; report ready; report",
	"both":           "report call c1, ask c1, call c2, ask c2; screen q1; screen q2",
	"batching":       "starting; report ready batching; report",
	"paused on both": "running; both; tick 5m; report released",
	"metered":        "starting; report ready tokens=all cost=all; report",
	"offering":       "running; report offer, finished",
	"resting":        "running; report finished cause=usage_limit reset=1h",
	"limited again":  "resume; claim; report; report finished cause=usage_limit",
	"stopping":       "running; stop s1",
	"stopped":        "stopping; report released",
	"quarantined":    "running; tick n1=",
	"subagent":       "running; report subagent sub=a",
	"background":     "subagent; report finished; report call k1 sub=a, ask k1 sub=a; screen q1",
	"a task":         "running; report start_task; c1 at work",
	"three tasks":    "running; report start_task, start_task, start_task; c1 at work; c2 at work; c3 at work",
	"nested tasks":   "a task; c1: report start_task; c2 at work",
}

// TestTranscripts plays testdata/*.txt. A line "= title" starts a new family,
// "given a; b" takes steps that must have an effect, and "step -> result" checks one.
// A step that starts with "c1:" is about that child.
func TestTranscripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			want, err := os.ReadFile(path)
			require.NoError(t, err)
			got := play(t, string(want))
			if *update {
				require.NoError(t, os.WriteFile(path, []byte(got), 0o600))
				return
			}
			require.Equal(t, string(want), got)
		})
	}
}

func play(t *testing.T, transcript string) string {
	t.Helper()
	var out strings.Builder
	var d *driver
	for line := range strings.Lines(transcript) {
		step, _, _ := strings.Cut(line, "->")
		switch step = strings.TrimSpace(step); {
		case step == "", step[0] == '#':
		case step[0] == '=':
			d = newDriver(t)
		case strings.HasPrefix(step, "given "):
			d.given(strings.TrimPrefix(step, "given "))
		default:
			line = fmt.Sprintf("%-31s -> %s\n", step, d.do(step))
		}
		out.WriteString(line)
	}
	return out.String()
}

func (d *driver) given(steps string) {
	for step := range strings.SplitSeq(steps, "; ") {
		if more, ok := situations[step]; ok {
			d.given(more)
			continue
		}
		if p := parsePhrase(step); p.name == "limits" {
			d.configure(p)
			continue
		}
		if child, found := strings.CutSuffix(step, " at work"); found {
			d.given(strings.ReplaceAll("#: claim; #: report ready steerable; #: report", "#", child))
			continue
		}
		decision := d.decide(d.input(step))
		require.False(d.t, decision.Empty(), step)
		require.NotContains(d.t, describe(decision), "refused", step)
	}
}
