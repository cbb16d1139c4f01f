package look

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/screen"
	"github.com/belay-run/belay/services/cli/internal/session"
)

func TestSinceTakesAnOffsetAsStrftimeWritesIt(t *testing.T) {
	since, err := parseSince("2026-01-31T09:00:00+0530", time.Time{})
	require.NoError(t, err)
	require.Equal(t, time.Date(2026, 1, 31, 3, 30, 0, 0, time.UTC), since.UTC())
}

// A time for --since can be sent in a query, and means the same there.
func FuzzSince(f *testing.F) {
	for _, text := range []string{"24h", "2026-01-31", "2026-01-31 09:00:00", "2026-01-31T09:00:00+05:30", "-1h", "9999-12-31T23:59:59-01:00"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		since, err := parseSince(text, time.Unix(1900000000, 0))
		if err != nil {
			return
		}
		body, err := contracts.MessagePack.Marshal(contracts.AuditQuery{Since: since})
		require.NoError(t, err)
		var query contracts.AuditQuery
		if no := contracts.Parse(body, &query); no == nil {
			require.True(t, since.Equal(query.Since))
		} else {
			require.NotContains(t, []int{2, 3}, since.Year()/1000, no.Detail)
		}
	})
}

func TestShowSaysWhatAThreadUsesAndWaitsFor(t *testing.T) {
	var got strings.Builder
	s := &session.Session{Output: session.Output{Out: screen.New(&got)}, Project: contracts.DefaultProject}
	require.NoError(t, showState(t.Context(), s.Thread().Named("t"), contracts.Thread{
		Summary: contracts.Summary{
			Ref: contracts.Ref{Thread: "t"}, Setup: contracts.Setup{Agent: "claude", Effort: "high"}, Status: contracts.StatusWaiting,
			LastRun: "r1", LastOutcome: contracts.RunFailed, Cause: contracts.CauseUsageLimit, Detail: "used up",
			ResumesAt: time.Date(2030, 1, 2, 3, 4, 5, 0, time.Local).UTC(),
		},
		Usage:      contracts.Usage{OutputTokens: 1200, CacheWriteTokens: 3, ThoughtTokens: 4, Cost: map[string]float64{"USD": 1.5}, Partial: true},
		Background: []string{"sleep 25"},
		Offer: &contracts.Offer{
			Model: "opus", Effort: "low", Mode: "default", Models: strings.Fields("a b c d e f g h i j k l m n"), Efforts: []string{"low", "high"},
			Modes: []string{"default", "plan"}, CanPlan: true, Commands: []contracts.AgentCommand{{Name: "clear"}, {Name: "compact"}},
		},
	}))
	assert.Equal(t, `
thread    t
status    waiting, usage limit until 2030-01-02 03:04:05
agent     claude
model     opus
effort    high
mode      default
last run  r1 failed (usage limit)
usage     1,200 output, 3 cache write, 4 thought tokens; 1.50 USD (partial: the model may have billed more)
models    a, b, c, d, e, f, g, h, i, j, k, l and 2 more (--json has all)
efforts   low, high
modes     default, plan
commands  /clear, /compact
  │ used up
Nothing needs an answer. `+"`belay queue resume t` goes on now, and `belay stop t`"+` ends the wait.
In the background, to wake the agent when they end:
  │ sleep 25
`, got.String())
}

func TestTheCauseOfAWaitIsNotThatOfTheLastRun(t *testing.T) {
	stalled := contracts.Summary{
		Status: contracts.StatusRunning, Run: "r2", LastRun: "r1", LastOutcome: contracts.RunCompleted,
		Cause: contracts.CauseRateLimit, Detail: "attempt 2", Plan: true,
	}
	assert.Equal(t, "running, waiting on its model (rate limit), plan mode", status(stalled))
	assert.Equal(t, "r1 completed", lastRun(stalled))
}
