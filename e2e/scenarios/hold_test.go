package scenarios

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

func TestAStopHoldsTheQueueInOrder(t *testing.T) {
	d, thread := start(t, harness.Options{})
	begin(d, thread, "work")
	thread.Send("one")
	thread.Send("two")
	requireStopped(t, thread, thread.Stop())
	requireHeld(t, thread, contracts.StatusIdle, "one", "two")

	thread.Do(new(contracts.Resume))
	complete(t, d, thread, "r2", "one")
	complete(t, d, thread, "r3", "two")
	requireIdle(t, thread)
}

func TestNothingGoesAheadOfAStop(t *testing.T) {
	d, thread := start(t, harness.Options{Config: patient, Puppet: puppet.Traits{Steering: true}})
	turn := begin(d, thread, "work")
	thread.SendAs(contracts.ModeQueue, "one")
	two := thread.SendAs(contracts.ModeQueue, "two")
	stop := holdStop(thread, turn)

	for _, cmd := range []contracts.Command{
		&contracts.Promote{Message: two.Message},
		&contracts.Send{Text: "steer", Mode: contracts.ModeSteer},
		&contracts.Send{Text: "restart", Mode: contracts.ModeRestart},
	} {
		require.Equal(t, contracts.CodeRunStopping, thread.Try(cmd).Code)
		requireHeld(t, thread, contracts.StatusStopping, "one", "two")
	}

	turn.EndCancelled()
	requireStopped(t, thread, stop)
	requireHeld(t, thread, contracts.StatusIdle, "one", "two")
	require.NotContains(t, turn.Methods(), "_session/steering")
}

func TestAUsersMessageDuringAStopReleasesTheHoldAndWaitsItsTurn(t *testing.T) {
	d, thread := start(t, harness.Options{Config: patient})
	turn := begin(d, thread, "work")
	thread.Send("held")
	stop := holdStop(thread, turn)

	thread.Send("new")
	require.False(t, thread.Get().Held)
	require.Equal(t, []string{"held", "new"}, thread.Queue())
	require.Len(t, harness.All[*contracts.RunDispatched](thread), 1)

	turn.EndCancelled()
	requireStopped(t, thread, stop)
	require.True(t, complete(t, d, thread, "r2", "held").Alone)
	complete(t, d, thread, "r3", "new")
}

func TestAProgramsMessageDuringAStopLeavesTheHold(t *testing.T) {
	d, thread := start(t, harness.Options{Config: patient})
	turn := begin(d, thread, "work")
	thread.Send("held")
	stop := holdStop(thread, turn)

	for _, origin := range []contracts.Origin{contracts.OriginAgent, contracts.OriginMCP, contracts.OriginSchedule, contracts.OriginSystem} {
		thread.Do(&contracts.Send{Header: contracts.Header{Origin: origin}, Text: string(origin)})
	}
	turn.EndCancelled()
	requireStopped(t, thread, stop)
	requireHeld(t, thread, contracts.StatusIdle, "held", "agent", "mcp", "schedule", "system")
}
