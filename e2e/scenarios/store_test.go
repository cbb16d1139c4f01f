package scenarios

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

// smallStore is little more than the 64 MiB that the dead letters reserve.
const smallStore = 80 << 20

func awaitLog(d *harness.Deployment, s *harness.Service, text string) {
	d.Until(s.Name+" logs "+text, func() bool { return strings.Contains(s.Log(), text) })
}

func requireNoRoom(t *testing.T, receipt contracts.Receipt, cause string) {
	t.Helper()
	require.Equal(t, contracts.CodeBusy, receipt.Code)
	require.Contains(t, receipt.Detail, cause)
	require.Contains(t, receipt.Detail, "free some room")
}

func TestANearlyFullStoreRefusesNewWorkAndFinishesTheOld(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "nats: {max_store: 80MiB}"})
	turn := begin(d, thread, "work")
	queued := &contracts.Send{Text: "accepted", Mode: contracts.ModeQueue}
	accepted := thread.Do(queued)
	d.FillStore(smallStore * 81 / 100)
	awaitLog(d, d.Dispatch, "new work is refused")

	before, late := thread.Events(), &contracts.Send{Text: "late"}
	requireNoRoom(t, thread.Try(late), "of nats.max_store (80 MiB)")
	requireNoRoom(t, d.Thread("new", "puppet").Try(&contracts.Send{Text: "late"}), "nearly full")
	requireNoRoom(t, submit(t, d, "belay.api.default.main.schedule", []byte(`{"text": "late", "cron": "* * * * *"}`)), "nearly full")
	unreadable := submit(t, d, "belay.cmd.default.main.send", []byte(`{"id": "x", "txet": ""}`))
	require.Equal(t, contracts.CodeInvalid, unreadable.Code)
	require.Zero(t, unreadable.Seq)
	early := thread.Try(&contracts.Answer{Request: "q1", Decision: contracts.Allow})
	requireNoRoom(t, early, "nearly full") // It is not recorded, so not_found would not last.
	require.Zero(t, early.Seq)
	require.Equal(t, accepted, thread.Try(queued), "a retry still gets its receipt")
	require.Equal(t, before, thread.Events(), "refusals take no room")
	require.Empty(t, d.DeadLetters())

	require.Contains(t, turn.Tools().Use("start_task", puppet.Object{"agent": "puppet", "prompt": "more"})().Text, "nearly full")
	permission := turn.Ask("c1", "make")
	thread.AwaitPending("q1")
	thread.Answer("q1", contracts.Allow)
	require.Contains(t, permission.Outcome(), "allow")
	turn.End()
	complete(t, d, thread, "r2", "accepted")

	d.FreeStore()
	awaitLog(d, d.Dispatch, "room again")
	thread.Do(late)
	complete(t, d, thread, "r3", "late")
}

func TestAStreamingAgentWaitsForRoomAndLeavesEnoughForAStop(t *testing.T) {
	d, thread := start(t, harness.Options{})
	d.LimitStore(smallStore) // No setting tells Belay of it.
	other := d.Thread("other", "puppet")
	begin(d, other, "work")
	turn := begin(d, thread, "work")
	d.FillStore(smallStore * 89 / 100)
	awaitLog(d, d.Node, "new work is refused")

	const pieces, size = 96, 32 << 10
	frame := turn.Frame(puppet.Text(strings.Repeat("x", size)))
	written := make(chan error, 1)
	go func() {
		var err error
		for n := 0; n < pieces && err == nil; n++ {
			err = turn.Write(frame)
		}
		written <- err
	}()
	awaitLog(d, d.Node, "agents wait")
	said := len(thread.Reply("r1"))
	awaitLog(d, d.Dispatch, "agents wait")
	requireNoRoom(t, submit(t, d, "belay.api.default.main.resume", nil), "nearly full")
	requireStopped(t, other, other.Stop())
	require.Less(t, len(thread.Reply("r1"))-said, 256<<10, "only a report that was on its way may follow")
	require.Less(t, d.Stored(), smallStore*93/100)

	d.FreeStore()
	require.NoError(t, <-written)
	turn.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
	require.Equal(t, pieces*size, len(thread.Reply("r1")))
}

func TestACompletelyFullStoreSaysSoAndDropsNothing(t *testing.T) {
	d, thread := start(t, harness.Options{})
	d.LimitStore(smallStore)
	turn := begin(d, thread, "work")
	thread.SendAs(contracts.ModeQueue, "accepted")
	d.FillStore(smallStore + 1<<10)

	requireNoRoom(t, submit(t, d, "belay.api.default.main.send", []byte(`{"text": "late"}`)), "full")
	requireNoRoom(t, submit(t, d, "belay.api.default.main.stop", nil), "the store is full")
	_, err := d.Client.Do(t.Context(), thread.Thread, &contracts.Send{Text: "late"})
	require.ErrorContains(t, err, "the store is full")
	require.Equal(t, []string{"accepted"}, thread.Queue(), "queries go on")
	turn.Say("said while it was full")
	turn.End()
	awaitLog(d, d.Node, "insufficient resources")
	awaitLog(d, d.Dispatch, `"what":"decide belay.`)                                        // It is the report, or a survey's tick ahead of that.
	requireNoRoom(t, submit(t, d, "belay.api.default.main.stop", nil), "the store is full") // It would wait behind the report.

	d.FreeStore()
	thread.RequireEnd("r1", contracts.RunCompleted)
	require.Equal(t, "said while it was full", thread.Reply("r1"))
	complete(t, d, thread, "r2", "accepted")
}

func TestARunThatPutsOutTooMuchIsStopped(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "limits: {output: 1MiB}"})
	turn := begin(d, thread, "work")
	turn.Update(puppet.Call("c1", "yes"))
	turn.Update(puppet.Result("c1", strings.Repeat("y", 1<<20))) // It goes to the object store, and counts.
	requireLimit(t, d, thread, "limits.output")
}
