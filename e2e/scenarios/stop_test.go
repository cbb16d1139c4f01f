package scenarios

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

func TestAStopIsAcceptedAtOnceAndSettlesAfterTheLeaseIsGone(t *testing.T) {
	d, thread := start(t, harness.Options{Config: patient, Puppet: puppet.Traits{Resume: true}})
	turn := begin(d, thread, "work")
	shell := runLongCommand(thread, turn)

	stop := holdStop(thread, turn)
	require.Equal(t, "r1", stop.Run)
	require.True(t, shell.Alive())
	require.NotNil(t, thread.Lease())
	require.Equal(t, contracts.StatusStopping, thread.Get().Status)
	require.Empty(t, harness.All[*contracts.StopSettled](thread))

	turn.EndCancelled()
	requireStopped(t, thread, stop)
	require.False(t, shell.Alive())
	require.False(t, turn.Alive())
	require.Nil(t, thread.Lease())
	thread.RequireEnd("r1", contracts.RunStopped)
	require.Equal(t, contracts.ToolInterrupted, thread.AwaitResult("c1").Outcome)

	next := converse(t, d, thread, "r2", "go on")
	require.Contains(t, next.Methods(), "session/resume")
	require.Equal(t, turn.Session, next.Session)
}

func TestStopsDuringASlowTeardownAllWaitForOneOutcome(t *testing.T) {
	d, thread := start(t, harness.Options{Config: patient})
	turn := begin(d, thread, "work")
	first := holdStop(thread, turn)
	require.Equal(t, first, thread.Do(&contracts.Stop{Header: contracts.Header{ID: first.ID}}))
	second := thread.Stop()

	require.Empty(t, harness.All[*contracts.StopSettled](thread))
	require.Equal(t, first.ID, thread.Marker().Stop)
	require.Equal(t, []string{"belay.work.pool.default.default.main.r1"}, thread.Work())

	turn.EndCancelled()
	require.Equal(t, requireStopped(t, thread, first).Proof, requireStopped(t, thread, second).Proof)
	require.Len(t, harness.All[*contracts.StopSettled](thread), 2)
	d.Until("the work is acked and the marker is gone", func() bool { return len(thread.Work()) == 0 && thread.Marker() == nil })
}

func TestAnOldStopNeverHitsALaterRun(t *testing.T) {
	d, thread := start(t, harness.Options{})
	begin(d, thread, "first")
	old := thread.Stop()
	requireStopped(t, thread, old)
	turn := begin(d, thread, "second")

	retry := &contracts.Stop{Header: contracts.Header{ID: old.ID}}
	require.Equal(t, old, thread.Do(retry))
	d.Dispatch.Restart() // A redelivery finds dispatch with an empty cache.
	require.Equal(t, old, thread.Do(retry))
	require.Equal(t, contracts.StopNotRunning, thread.AwaitStop(thread.Do(&contracts.Stop{Run: "r1"})).Outcome)

	turn.End()
	thread.RequireEnd("r2", contracts.RunCompleted)
	// The next prompt follows in the same pipe whatever was sent before.
	require.Same(t, turn.Process, converse(t, d, thread, "r3", "third").Process)
	require.NotContains(t, turn.Methods(), "session/cancel")
}

func TestAnAgentThatWillNotStopIsKilledAfterTheGracePeriods(t *testing.T) {
	const grace = 400 * time.Millisecond
	for name, agent := range map[string]struct {
		resist func(*harness.Thread, *puppet.Turn)
		spared time.Duration
	}{
		"it ignores the cancel": {func(_ *harness.Thread, turn *puppet.Turn) { turn.IgnoreCancel() }, 2 * grace},
		// A cancel that cannot be written need not be waited for.
		"its stdin is closed": {func(_ *harness.Thread, turn *puppet.Turn) { turn.CloseStdin() }, grace},
		"its stdin is full": {func(thread *harness.Thread, turn *puppet.Turn) {
			turn.StopReading()
			thread.Send(strings.Repeat("more than a pipe holds ", 10_000))
			thread.Await("message.delivered", harness.Where(func(m *contracts.MessageDelivered) bool { return m.Steer }))
		}, 2 * grace},
	} {
		t.Run(name, func(t *testing.T) {
			d, thread := start(t, harness.Options{
				Config: fmt.Sprintf("execution: {cancel_grace: %s, kill_grace: %[1]s}", grace), Puppet: puppet.Traits{Steering: true},
			})
			turn := begin(d, thread, "work")
			turn.IgnoreTerm()
			agent.resist(thread, turn)

			requireStopped(t, thread, thread.Stop())
			require.False(t, turn.Alive())
			require.GreaterOrEqual(t, thread.Await("stop.settled").Time.Sub(thread.Await("stop.requested").Time), agent.spared)
			thread.RequireEnd("r1", contracts.RunStopped)
		})
	}
}

func TestAStopWaitsForAnAgentThatOutlivesSIGTERM(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "execution: {kill_grace: 10m, stop_timeout: 20m}"})
	turn := begin(d, thread, "work")
	turn.IgnoreTerm()
	stop := thread.Stop()
	turn.AwaitTerm()
	require.Equal(t, contracts.StatusStopping, thread.Get().Status)
	require.NotNil(t, thread.Lease())

	turn.Crash("")
	requireStopped(t, thread, stop)
	thread.RequireEnd("r1", contracts.RunStopped)
}

func TestTheCancelComesBeforePendingPermissionsAreAnswered(t *testing.T) {
	d, thread := start(t, harness.Options{Config: patient})
	turn := begin(d, thread, "work")
	asks := []puppet.Permission{turn.Ask("c1", "make"), turn.Ask("c2", "make install")}
	thread.AwaitPending("q1")
	thread.AwaitPending("q2")

	stop := holdStop(thread, turn)
	for _, ask := range asks {
		require.Equal(t, "cancelled", ask.Outcome())
	}
	require.Equal(t, []string{"initialize", "session/new", "session/prompt", "session/cancel", "", ""}, turn.Methods())

	turn.Update(puppet.Result("c1", "a result that cannot be true"))
	turn.EndCancelled()
	requireStopped(t, thread, stop)
	require.Equal(t, contracts.ToolNotExecuted, thread.AwaitResult("c1").Outcome)
	require.Equal(t, contracts.ToolNotExecuted, thread.AwaitResult("c2").Outcome)
}

func TestAResultDuringTheTeardownIsKept(t *testing.T) {
	d, thread := start(t, harness.Options{Config: patient})
	turn := begin(d, thread, "work")
	runLongCommand(thread, turn)
	stop := holdStop(thread, turn)
	turn.Update(puppet.Result("c1", "just in time"))
	turn.EndCancelled()

	requireStopped(t, thread, stop)
	want := &contracts.ToolEnded{Call: "c1", Outcome: contracts.ToolCompleted, Output: "just in time", AfterCancel: true}
	require.Equal(t, want, thread.AwaitResult("c1"))
}
