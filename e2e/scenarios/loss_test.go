package scenarios

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

// mishap takes NATS down, lets its files be changed, and brings it back.
type mishap func(d *harness.Deployment, during func())

var mishaps = map[string]mishap{"all restart": (*harness.Deployment).Outage, "only NATS restarts": (*harness.Deployment).RestartNATS}

// twoRuns leaves a thread whose first run wrote a file and ended, and whose second is at work.
func twoRuns(t *testing.T, d *harness.Deployment, between func()) (agent *puppet.Process, file string) {
	t.Helper()
	thread := d.Thread("t", "puppet")
	thread.Send("first")
	turn := d.Puppet.Turn()
	file = filepath.Join(harness.Await[*contracts.EnvironmentReady](thread).Workspace, "work")
	require.NoError(t, os.WriteFile(file, []byte("done"), 0o600))
	turn.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
	between()
	thread.Send("second")
	turn = d.Puppet.Turn()
	turn.Say("at it")
	thread.Await("agent.text")
	return turn.Process, file
}

func tellsOfLoss(e contracts.Event) bool { return e.TellsOfLoss() }

// requireGoesOn sends a message to a thread that has come to rest. It returns the prompts that ran up to that one.
func requireGoesOn(t *testing.T, d *harness.Deployment, thread *harness.Thread) (prompts []string) {
	t.Helper()
	d.Until("the thread is at rest", func() bool {
		state, err := d.Client.Get(t.Context(), thread.Thread)
		return (err != nil || state.Status == contracts.StatusIdle) && len(thread.Work()) == 0 && thread.Lease() == nil
	})
	sent := thread.Send("afterwards")
	for !slices.Contains(prompts, "afterwards") {
		turn := d.Puppet.Turn()
		lines := strings.Split(turn.Text(), "\n") // A transcript may come first.
		prompts = append(prompts, lines[len(lines)-1])
		turn.End()
	}
	run := thread.Await("message.delivered", harness.Where(func(m *contracts.MessageDelivered) bool { return m.ID == sent.Message })).Run
	thread.RequireEnd(run, contracts.RunCompleted)
	return prompts
}

// The two runs take this many commits at least.
const commitsOfTwoRuns = 7

func TestAThreadSaysWhatTheJournalLostAndGoesOn(t *testing.T) {
	t.Parallel()
	for name, strike := range mishaps {
		for keep := range commitsOfTwoRuns {
			if name == "all restart" && keep == commitsOfTwoRuns-1 {
				continue // Only words are lost, and all who knew of them. The run ends as after any crash.
			}
			t.Run(fmt.Sprintf("%s, %d commits are left", name, keep), func(t *testing.T) {
				t.Parallel()
				d := harness.Start(t, harness.Options{InMemory: true})
				_, file := twoRuns(t, d, func() {})
				strike(d, func() { d.NATS.CutJournals(keep, keep%3 == 2) })

				thread := d.Thread("t", "puppet")
				if keep > 0 {
					thread.Await("agent.notice", tellsOfLoss)
				}
				d.AwaitNoAgents()
				require.Len(t, d.Puppet.Prompts(), 2, "a message ran again by itself")
				requireGoesOn(t, d, thread)
				require.Len(t, harness.All[*contracts.AgentNotice](thread, tellsOfLoss), 1)
				require.FileExists(t, file)
				ready := harness.All[*contracts.EnvironmentReady](thread)
				require.Equal(t, filepath.Dir(file), ready[len(ready)-1].Workspace)
				requireListed(t, d, thread)
			})
		}
	}
}

// requireListed waits until projection agrees with the journal.
func requireListed(t *testing.T, d *harness.Deployment, thread *harness.Thread) {
	t.Helper()
	d.Until("the list has the thread as it is", func() bool {
		page, err := d.Client.Threads(t.Context(), contracts.ThreadsQuery{})
		return err == nil && len(page.Threads) == 1 && page.Threads[0].UpdatedAt.Equal(thread.Get().UpdatedAt)
	})
}
