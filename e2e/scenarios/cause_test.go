package scenarios

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

func TestAnUnfinishedTurnFailsWithItsCauseAndItsParentIsTold(t *testing.T) {
	d, thread := start(t, harness.Options{})
	parent := begin(d, thread, "work")
	for reason, cause := range map[string]contracts.Cause{
		"max_tokens": contracts.CauseCutOff, "max_turn_requests": contracts.CauseCutOff,
		"cancelled": contracts.CauseCutOff, "refusal": contracts.CauseRefused,
	} {
		task := delegate(t, d, parent.Tools(), reason)
		parent.End()
		task.EndWith(puppet.Object{"stopReason": reason})

		ended := harness.Await[*contracts.RunEnded](thread, harness.Where(func(e *contracts.RunEnded) bool { return e.StopReason == reason }))
		require.Equal(t, contracts.RunFailed, ended.Outcome)
		require.Equal(t, cause, ended.Cause)
		parent = d.Puppet.Turn()
		require.Contains(t, parent.Text(), "failed\nThe cause: "+string(cause))
	}

	thread.Send("next")
	parent.EndWith(puppet.Object{"stopReason": "max_tokens"})
	thread.Await("queue.held", harness.OfChild(""))
	require.Equal(t, []string{"next"}, thread.Queue())
}

func TestAnyAgentsErrorGetsItsCauseInPlainWords(t *testing.T) {
	d, thread := start(t, harness.Options{})
	begin(d, thread, "work").FailWith(puppet.Error{Code: -32603, Message: "Internal error", Data: puppet.Object{
		"details": `429 {"error": {"type": "rate_limit_error", "message": "Slow down."}}`,
	}})

	ended := thread.RequireEnd("r1", contracts.RunFailed)
	require.Equal(t, contracts.CauseRateLimit, ended.Cause)
	require.Contains(t, ended.Error, "limits the rate of calls (429 Slow down). Wait a minute")
}
