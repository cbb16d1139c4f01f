package scenarios

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
	"github.com/belay-run/belay/internal/clocktest"
)

func TestAnAllowPastTheDeadlineRunsNothingAndCreditsNoOne(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "approval: {expire_after: 2s}"})
	turn := begin(d, thread, "work")
	ask := turn.Ask("c1", "make")
	deadline := thread.AwaitPending("q1").ExpiresAt

	// With dispatch down, the answer is in the inbox before any timer can fire.
	d.Dispatch.Kill()
	clocktest.Outlast(deadline)
	late := &contracts.Answer{Header: contracts.Header{ID: "late", Actor: "ana"}, Request: "q1", Decision: contracts.Allow}
	body, err := contracts.JSON.Marshal(late)
	require.NoError(t, err)
	_, err = d.JS.Publish(t.Context(), contracts.CommandSubject(thread.Ref, late.Verb()), body)
	require.NoError(t, err)
	d.Dispatch.Start()

	requireRefused(t, thread, late, contracts.CodeAlreadySettled, "expired")
	require.Equal(t, "deny", ask.Outcome())
	turn.Update(puppet.Result("c1", "made up"))
	require.Equal(t, contracts.ToolNotExecuted, thread.AwaitResult("c1").Outcome)
	awaitListed(t, d, thread, contracts.StatePending)
	entry := awaitAudit(t, d, contracts.AuditQuery{}, 1)[0]
	require.Equal(t, contracts.RequestExpired, entry.Outcome)
	require.Empty(t, entry.By)
}

func TestAPausedRequestExpiresAcrossARestartAndItsThreadMovesOn(t *testing.T) {
	const config = "approval: {park_after: 0s, expire_after: 5s}"
	for name, downUntilDeadline := range map[string]bool{"after it": false, "during it": true} {
		t.Run(name, func(t *testing.T) {
			d, thread := start(t, harness.Options{Config: config, SyncAlways: true})
			pauseOn(t, d, thread, "make")
			thread.Send("queued")
			deadline := thread.AwaitPending("q1").ExpiresAt
			d.Outage(func() {
				// Were the deadline counted anew, the test would never see it.
				d.Reconfigure("approval: {expire_after: 1h}")
				if downUntilDeadline {
					clocktest.Outlast(deadline)
				}
			})

			require.Equal(t, contracts.RequestExpired, thread.AwaitSettled("q1").Outcome)
			turn := d.Puppet.Turn()
			require.Contains(t, turn.Text(), "expired")
			turn.End()
			complete(t, d, thread, "r3", "queued")
			requireIdle(t, thread)
		})
	}
}
