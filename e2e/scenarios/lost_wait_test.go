package scenarios

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

// waiting is a run that waits for an approval and for a question, and does nothing else.
type waiting struct {
	*harness.Thread
	d    *harness.Deployment
	turn *puppet.Turn
}

func waitForPeople(d *harness.Deployment, thread *harness.Thread) waiting {
	turn := beginWith(d, thread, weather)
	turn.Ask("c1", "make install")
	thread.AwaitPending("q1")
	turn.Tools().Call("c2", weather.Name, puppet.Object{"city": "Oslo"})
	thread.AwaitPending("q2")
	return waiting{thread, d, turn}
}

func (w waiting) answer() {
	w.Answer("q1", contracts.Allow)
	w.Do(&contracts.Answer{Request: "q2", Value: `{"celsius":-3}`})
}

// requireContinued sees the allowed call through, with no second request.
func (w waiting) requireContinued(t *testing.T) {
	t.Helper()
	require.False(t, w.turn.Alive())
	require.Equal(t, contracts.ToolNotExecuted, w.AwaitResult("c1").Outcome)
	turn := w.d.Puppet.Turn()
	require.Contains(t, turn.Text(), "make install")
	runAllowed(t, w.Thread, turn, "c3", "make install")
	turn.End()
	w.RequireEnd("r2", contracts.RunCompleted)
	require.Len(t, harness.All[*contracts.RequestRaised](w.Thread), 2)
	require.Empty(t, harness.All[*contracts.QueueHeld](w.Thread))
}

func TestRequestsOutliveALostNodeAndAreAnsweredDuringTheQuarantine(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*harness.Deployment, *harness.Thread) (lose, regain func()){
		"frozen": func(d *harness.Deployment, _ *harness.Thread) (lose, regain func()) {
			return d.Node.Freeze, d.Node.Thaw
		},
		"killed, and gone for good": func(d *harness.Deployment, thread *harness.Thread) (lose, regain func()) {
			return d.Node.Kill, func() {
				d.Add("execution")
				thread.Do(new(contracts.Recover))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			d, thread := start(t, harness.Options{Config: mortal})
			lose, regain := prepare(d, thread)
			w := waitForPeople(d, thread)

			lose()
			thread.RequireEnd("r1", contracts.RunPaused)
			w.answer()
			state := thread.Get()
			require.Equal(t, contracts.StatusQuarantined, state.Status)
			require.Empty(t, state.Run)

			regain()
			w.requireContinued(t)
		})
	}
}

func TestAnAnswerRightAfterANodesRestartIsNotSentToItsDeadAgent(t *testing.T) {
	d, thread := start(t, harness.Options{})
	w := waitForPeople(d, thread)
	// With dispatch away, the answer is in the inbox ahead of any tick.
	d.Dispatch.Stop()
	d.Node.Kill()
	d.Node.Start()
	_, err := d.JS.Publish(t.Context(), "belay.cmd.default.main.answer", []byte(`{"request": "q1", "decision": "allow"}`))
	require.NoError(t, err)
	d.Dispatch.Start()

	thread.RequireEnd("r1", contracts.RunPaused)
	w.requireContinued(t)
}

func TestRequestsOutliveTheAgentsThatALongOutageKills(t *testing.T) {
	d, thread := start(t, harness.Options{Config: mortal})
	w := waitForPeople(d, thread)

	d.NATS.Stop()
	d.Until("the shim has killed the agent", func() bool { return !w.turn.Alive() })
	d.NATS.Start()

	thread.RequireEnd("r1", contracts.RunPaused)
	require.Len(t, thread.Get().Requests, 2)
	w.answer()
	w.requireContinued(t)
}
