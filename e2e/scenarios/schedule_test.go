package scenarios

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

var everySecond = contracts.Timing{Cron: "@every 1s"}

func schedule(thread *harness.Thread, text string, timing contracts.Timing) (id string) {
	return thread.Do(&contracts.Schedule{Text: text, Timing: timing, Setup: thread.Setup}).ID
}

func schedules(t *testing.T, d *harness.Deployment, thread *harness.Thread) []contracts.Scheduled {
	t.Helper()
	list, err := d.Client.Schedules(t.Context(), thread.Thread)
	require.NoError(t, err)
	return list.Schedules
}

// requireEachFiringOnce checks the firings of a thread's one cron line: none comes
// before its time, and none leaves a time that has passed to the next.
func requireEachFiringOnce(t *testing.T, thread *harness.Thread) {
	t.Helper()
	due := harness.Await[*contracts.ScheduleAdded](thread).NextAt
	var messages, queued []string
	for _, e := range thread.Events() {
		if fired, ok := e.Data.(*contracts.ScheduleFired); ok {
			require.False(t, e.Time.Before(due), "event %d fires before %s", e.Seq, due)
			due = fired.Next
			require.True(t, due.After(e.Time), "event %d leaves a missed firing", e.Seq)
			if fired.Skipped == "" {
				messages = append(messages, fired.Message)
			}
		}
		if m, ok := e.Data.(*contracts.MessageQueued); ok && m.Origin == contracts.OriginSchedule {
			queued = append(queued, m.ID)
		}
	}
	require.Equal(t, messages, queued)
}

func TestAScheduleForOneTimeFiresOnce(t *testing.T) {
	d, thread := start(t, harness.Options{})
	at := time.Now().Add(time.Second)
	schedule(thread, "wake up", contracts.Timing{At: at.Format(time.RFC3339Nano)})
	complete(t, d, thread, "r1", "wake up")

	require.Equal(t, contracts.OriginSchedule, harness.Await[*contracts.MessageDelivered](thread).Origin)
	require.False(t, thread.Await("schedule.fired").Time.Before(at))
	require.Empty(t, schedules(t, d, thread))
	requireIdle(t, thread)
}

func TestEachFiringHappensOnceWithTwoDispatchReplicas(t *testing.T) {
	d, thread := start(t, harness.Options{})
	d.Add("dispatch")
	schedule(thread, "tick", everySecond)
	for i := range 3 {
		complete(t, d, thread, fmt.Sprint("r", i+1), "tick")
	}
	requireEachFiringOnce(t, thread)
}

func TestFiringsMissedInAnOutageCollapseIntoOne(t *testing.T) {
	d, thread := start(t, harness.Options{})
	d.Node.Stop() // A run that the outage caught would quarantine the thread.
	schedule(thread, "tick", everySecond)
	back := time.Now().Add(3 * time.Second)
	d.Outage(func() { d.Until("three firings are missed", func() bool { return time.Now().After(back) }) })

	thread.Await("schedule.fired", func(e contracts.Event) bool { return e.Time.After(back) })
	complete(t, d, thread, "r1", "tick")
	requireEachFiringOnce(t, thread)
}

func TestFiringsDoNotPileUpBehindAHold(t *testing.T) {
	d, thread := start(t, harness.Options{})
	begin(d, thread, "work")
	requireStopped(t, thread, thread.Stop())
	id := schedule(thread, "tick", everySecond)
	thread.Await("schedule.fired", harness.Where(func(f *contracts.ScheduleFired) bool { return f.Skipped != "" }))
	requireHeld(t, thread, contracts.StatusIdle, "tick")

	thread.Do(&contracts.Unschedule{Schedule: id})
	thread.Do(new(contracts.Resume))
	complete(t, d, thread, "r2", "tick")
	requireIdle(t, thread)
}

func TestARemovedScheduleFiresNoMore(t *testing.T) {
	d, thread := start(t, harness.Options{})
	removed, kept := schedule(thread, "removed", everySecond), schedule(thread, "kept", everySecond)
	require.Len(t, schedules(t, d, thread), 2)
	thread.Do(&contracts.Unschedule{Schedule: removed})
	require.Equal(t, contracts.CodeNotFound, thread.Try(&contracts.Unschedule{Schedule: removed}).Code)
	left := schedules(t, d, thread)
	require.Len(t, left, 1)
	require.Equal(t, kept, left[0].ID)

	removal := thread.Await("schedule.removed")
	thread.Await("schedule.fired", func(e contracts.Event) bool { return e.Time.After(removal.Time.Add(time.Second)) })
	for _, fired := range harness.All[*contracts.ScheduleFired](thread, func(e contracts.Event) bool { return e.Seq > removal.Seq }) {
		require.Equal(t, kept, fired.Schedule)
	}
}

func TestACronLineFollowsItsZoneAndABadOneIsRefused(t *testing.T) {
	d, thread := start(t, harness.Options{})
	schedule(thread, "report", contracts.Timing{Cron: "0 9 29 2 *", Zone: "Asia/Tokyo"})
	for timing, says := range map[string]string{
		`"cron": "61 * * * *"`:                  "minute, hour, day",
		`"cron": "0 0 30 2 *"`:                  "never comes",
		`"cron": "@daily", "zone": "Mars/Base"`: "Europe/Paris",
		`"at": "teatime"`:                       "give a time",
	} {
		receipt := submit(t, d, "belay.cmd.default.main.schedule", fmt.Appendf(nil, `{"text": "tick", %s}`, timing))
		require.Equal(t, contracts.CodeInvalid, receipt.Code, timing)
		require.Contains(t, receipt.Detail, says)
	}
	listed := schedules(t, d, thread)
	require.Len(t, listed, 1)
	require.Equal(t, "Feb 29 00:00", listed[0].NextAt.UTC().Format("Jan 2 15:04"))
}
