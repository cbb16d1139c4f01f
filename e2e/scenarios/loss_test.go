package scenarios

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/pkg/client"
)

// mishap takes NATS down, lets its files be changed, and brings it back.
type mishap func(d *harness.Deployment, during func())

var mishaps = map[string]mishap{"all restart": (*harness.Deployment).Outage, "only NATS restarts": (*harness.Deployment).RestartNATS}

// twoRuns leaves a thread whose first run wrote a file and ended, and whose second is at work.
func twoRuns(t *testing.T, d *harness.Deployment, between func(*harness.Thread)) (file string) {
	t.Helper()
	thread := d.Thread("t", "puppet")
	thread.Send("first")
	turn := d.Puppet.Turn()
	file = filepath.Join(harness.Await[*contracts.EnvironmentReady](thread).Workspace, "work")
	require.NoError(t, os.WriteFile(file, []byte("done"), 0o600))
	turn.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
	between(thread)
	thread.Send("second")
	turn = d.Puppet.Turn()
	turn.Say("at it")
	thread.Await("agent.text")
	return file
}

func tellsOfLoss(e contracts.Event) bool { return e.TellsOfLoss() }

// requireGoesOn waits for a thread to come to rest, and has it run its queue and a new message.
func requireGoesOn(t *testing.T, d *harness.Deployment, thread *harness.Thread) {
	t.Helper()
	d.Until("the thread is at rest", func() bool {
		state, err := d.Client.Get(t.Context(), thread.Thread)
		return (err != nil || state.Status == contracts.StatusIdle) && len(thread.Work()) == 0 && thread.Lease() == nil
	})
	sent := thread.Send("afterwards")
	for last := false; !last; {
		turn := d.Puppet.Turn()
		last = strings.HasSuffix(turn.Text(), "afterwards") // A transcript may come first.
		turn.End()
	}
	run := thread.Await("message.delivered", harness.Where(func(m *contracts.MessageDelivered) bool { return m.ID == sent.Message })).Run
	thread.RequireEnd(run, contracts.RunCompleted)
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
				file := twoRuns(t, d, func(*harness.Thread) {})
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

func TestANodeAloneRemembersAMessageThatWasRun(t *testing.T) {
	t.Parallel()
	d := harness.Start(t, harness.Options{InMemory: true})
	thread := d.Thread("t", "puppet")
	d.Node.Stop()
	thread.Send("once")
	before := d.NATS.Copy()
	d.Node.Start()
	d.Puppet.Turn().End()
	thread.RequireEnd("r1", contracts.RunCompleted)

	d.Outage(func() { d.NATS.RollBack(before, before.Streams()...) })
	thread = d.Thread("t", "puppet")
	thread.Await("agent.notice", tellsOfLoss)
	thread.RequireEnd("r1", contracts.RunAbandoned)
	require.True(t, thread.Get().Held)
	require.Equal(t, []string{"once"}, d.Puppet.Prompts())
	thread.Do(&contracts.Remove{Message: thread.Get().Queue[0].ID})
	requireGoesOn(t, d, thread)

	// What follows a tombstone must outrank the lost commits too.
	thread.AwaitStop(thread.Stop())
	thread.Do(new(contracts.Delete))
	d.Until("the node has forgotten the thread", func() bool {
		files, err := os.ReadDir(filepath.Join(d.Node.Data, "execution", "seen"))
		return err == nil && len(files) == 0
	})
}

func TestNoAgentStartsBesideOneThatOnlyLostCommitsKnew(t *testing.T) {
	t.Parallel()
	d := harness.Start(t, harness.Options{InMemory: true})
	d.Thread("t", "puppet").Send("first")
	d.Puppet.Turn()
	d.Add("execution")
	d.Node.Freeze()
	d.RestartNATS(func() { d.NATS.CutJournals(1, false) })

	thread := d.Thread("t", "puppet")
	thread.Await("agent.notice", tellsOfLoss)
	thread.Do(&contracts.Remove{Message: thread.Get().Queue[0].ID})
	thread.Send("second")
	require.Equal(t, contracts.StatusQuarantined, thread.Get().Status)
	require.Len(t, d.Puppet.Processes(), 1)

	d.Node.Thaw()
	thread.Await("thread.recovered")
	d.Puppet.Turn().End()
	thread.RequireEnd("r2", contracts.RunCompleted)
}

func TestEffectsThatTheStoreLostAreIssuedAgain(t *testing.T) {
	t.Parallel()
	for name, strike := range mishaps {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := harness.Start(t, harness.Options{InMemory: true})
			stopped, waiting, scheduled := d.Thread("stopped", "puppet"), d.Thread("waiting", "puppet"), d.Thread("scheduled", "puppet")
			stopped.Send("first")
			turn := d.Puppet.Turn()
			before := d.NATS.Copy()
			require.NoError(t, os.WriteFile(filepath.Join(harness.Await[*contracts.EnvironmentReady](stopped).Workspace, "work"), []byte("done"), 0o600))
			turn.End()
			stopped.RequireEnd("r1", contracts.RunCompleted)
			stopped.AwaitStop(stopped.Stop())
			d.Node.Stop()
			waiting.Send("waits")
			scheduled.Do(&contracts.Schedule{Text: "later", Timing: contracts.Timing{At: time.Now().Add(time.Second).Format(time.RFC3339Nano)}, Setup: scheduled.Setup})

			// The lease comes back. The work item, the watch and the checkpoint are gone.
			strike(d, func() {
				d.NATS.RollBack(before, slices.DeleteFunc(before.Streams(), func(s string) bool { return s == contracts.StreamEvents })...)
			})
			scheduled.Await("schedule.fired")
			d.Until("the lease is gone", func() bool { return stopped.Lease() == nil })
			if name == "only NATS restarts" {
				d.Node.Start()
			}
			for range 2 {
				d.Puppet.Turn().End()
			}
			waiting.RequireEnd("r1", contracts.RunCompleted)
			requireGoesOn(t, d, stopped)
			for _, thread := range []*harness.Thread{stopped, waiting, scheduled} {
				require.Empty(t, harness.All[*contracts.AgentNotice](thread))
			}
		})
	}
}

func TestALostCommandHasNoReceiptAndEndsAWatch(t *testing.T) {
	t.Parallel()
	d := harness.Start(t, harness.Options{InMemory: true})
	thread := d.Thread("t", "puppet")
	later := func(id string) contracts.Receipt {
		return thread.Do(&contracts.Schedule{Header: contracts.Header{ID: id}, Text: "later", Timing: contracts.Timing{At: time.Now().Add(time.Hour).Format(time.RFC3339)}, Setup: thread.Setup})
	}
	resumeUntilIndexed := func() {
		const snapshotEvery = 256
		for range snapshotEvery {
			thread.Do(new(contracts.Resume))
		}
		d.Until("there is a snapshot", func() bool {
			snapshot, err := bus.Over(d.JS).Last(t.Context(), "KV_"+bus.BucketSnapshots, ">")
			return err == nil && snapshot != nil
		})
	}
	later("kept")
	lost := later("lost")
	resumeUntilIndexed()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	var ended error
	for e, err := range d.Client.Watch(ctx, thread.Thread, 0) {
		if ended = err; e.Seq == lost.Seq {
			d.Outage(func() { d.NATS.CutJournals(1, false) })
		}
	}
	require.ErrorIs(t, ended, client.ErrLost)

	thread = d.Thread("t", "puppet")
	thread.Await("agent.notice", tellsOfLoss)
	resumeUntilIndexed()
	require.Greater(t, later("lost").Seq, lost.Seq)
	require.Len(t, harness.All[*contracts.ScheduleAdded](thread), 2)
}
