//go:build linux

package agents

import (
	"context"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/bench/internal/trivial"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

// directly has the presets' flags, but for those that add Belay's tools and policy.
var directly = [][]string{
	{"codex", `CODEX_CONFIG={"features": {"plugins": false, "goals": false}, "agents": {"enabled": false}}`, "codex-acp"},
	{"gemini", "gemini", "--acp", "--approval-mode", "default", "--skip-trust"},
}

// BenchmarkRealTurn runs from before a message is sent to a warm agent until its turn
// is known to be over. Two processes of the agent have the same conversation by
// turns, one through Belay with every write synced, and one directly. The model
// first answers at once, and then takes a second.
func BenchmarkRealTurn(b *testing.B) {
	for _, agent := range directly {
		b.Run(agent[0], func(b *testing.B) {
			ways := map[string]turn{"belay": throughBelay(b, agent[0]), "direct": drive(b, agent[0], agent[1:])}
			samples := map[string][]float64{}
			sample := func(model, directive, reply string) {
				for _, way := range []string{"belay", "direct"} {
					time.Sleep(50 * time.Millisecond) //nolint:forbidigo // The other agent may be tidying up.
					start := time.Now()
					said := ways[way](directive)
					unit := way + "-" + model + "-ms"
					samples[unit] = append(samples[unit], time.Since(start).Seconds()*1000)
					require.Contains(b, said, reply, way)
				}
			}
			for range 3 {
				sample("cold", "SAY: hello", "hello")
			}
			clear(samples)
			for b.Loop() {
				sample("instant", "SAY: ready", "ready")
			}
			for range 5 {
				sample("second", "STREAM: 1s", "tick 5")
			}
			for unit, took := range samples {
				b.ReportMetric(slices.Sorted(slices.Values(took))[len(took)/2], unit)
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

type turn func(text string) (reply string)

func throughBelay(b *testing.B, name string) turn {
	b.Helper()
	d := harness.Start(b, harness.Options{NodeEnv: realagents.Setup(b, name).Env, SyncAlways: true})
	thread := d.Thread("t", name)
	live, err := d.Conn.SubscribeSync(contracts.LiveSubject(thread.Ref))
	require.NoError(b, err)
	return func(text string) (reply string) {
		thread.Send(text)
		for {
			msg, err := live.NextMsg(2 * harness.Patience)
			require.NoError(b, err)
			var commit contracts.Commit
			require.NoError(b, contracts.Unmarshal(msg.Data, &commit))
			for _, e := range commit.Events {
				switch data := e.Data.(type) {
				case *contracts.AgentText:
					reply += data.Text
				case *contracts.RunEnded:
					require.Equal(b, contracts.RunCompleted, data.Outcome, data.Error)
					return reply
				}
			}
		}
	}
}

func drive(b *testing.B, name string, command []string) turn {
	b.Helper()
	ctx, kill := context.WithTimeout(context.Background(), 10*time.Minute)
	b.Cleanup(kill)
	cmd := exec.CommandContext(ctx, "env", command...) // It looks in the agent's PATH.
	cmd.Env, cmd.Dir = realagents.Setup(b, name).Env, b.TempDir()
	// The scheduler shares the CPU out by session, and the shim has one of its own too.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	driver, err := trivial.Drive(cmd)
	require.NoError(b, err)
	b.Cleanup(func() {
		defer time.AfterFunc(5*time.Second, kill).Stop()
		_ = driver.Close() // It has done its work.
	})
	return func(text string) string {
		reply, err := driver.Prompt(text)
		require.NoError(b, err)
		return reply
	}
}
