package follow

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/session"
)

func testThread() *session.Thread { return new(session.Session).Thread().Named("t") }

func of(child, run string, data contracts.Payload) contracts.Event {
	return contracts.Event{Seq: 1, Child: child, Run: run, Data: data}
}

func TestTheAftermathLastsUntilNothingMoreWillHappen(t *testing.T) {
	wake := contracts.Message{ID: "w", Results: []string{"c1"}}
	ended := of("c1", "", &contracts.ChildEnded{Outcome: contracts.ChildCompleted})
	woken := []contracts.Event{
		ended, of("", "", &contracts.MessageQueued{Message: wake}),
		of("", "r3", &contracts.RunDispatched{Message: "w"}), of("", "r3", &contracts.MessageDelivered{Message: wake}),
	}
	for name, c := range map[string]struct {
		events []contracts.Event
		err    string
	}{
		"the result is fetched": {[]contracts.Event{ended, of("c1", "", &contracts.ResultFetched{})}, ""},
		"the wake-up completes": {append(slices.Clone(woken), of("", "r3", &contracts.RunEnded{Outcome: contracts.RunCompleted})), ""},
		"the wake-up fails":     {append(slices.Clone(woken), of("", "r3", &contracts.RunEnded{Outcome: contracts.RunFailed, Error: "boom"})), "run r3 failed: boom"},
		"the wake-up is held": {[]contracts.Event{
			ended, of("", "", &contracts.QueueHeld{Reason: "too many"}), of("", "", &contracts.MessageQueued{Message: wake}),
		}, "message w has not run: too many"},
		"a limit stops it all": {[]contracts.Event{
			of("", "", &contracts.StopRequested{Stop: "s", Reason: "too dear"}), ended, of("c1", "", &contracts.ResultDiscarded{}),
			of("", "", &contracts.StopSettled{Stop: "s", Outcome: contracts.StopStopped}),
		}, "thread t was stopped: too dear"},
		"a Stop of the task is not the end": {slices.Concat([]contracts.Event{
			of("c1", "r2", &contracts.StopRequested{Stop: "s"}), of("c1", "", &contracts.QueueHeld{}), of("c1", "", &contracts.StopSettled{Stop: "s"}),
		}, woken, []contracts.Event{of("", "r3", &contracts.RunEnded{Outcome: contracts.RunCompleted})}), ""},
	} {
		t.Run(name, func(t *testing.T) {
			m := aftermathOf(contracts.Thread{Children: []contracts.Child{{Child: "c1", Kind: contracts.ChildDelegated}}}, true)
			for i, e := range c.events {
				m.see(e, new(fate))
				require.Equal(t, i == len(c.events)-1, m.over(), "event %d", i)
			}
			if err := lastWord(testThread(), m); c.err == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, c.err)
			}
		})
	}
}

func TestFateIgnoresWhatBefallsAChild(t *testing.T) {
	f := &fate{message: "m", left: leftovers{}}
	for i, e := range []contracts.Event{
		of("c1", "", &contracts.QueueHeld{}),
		of("c1", "", &contracts.ThreadQuarantined{}),
		of("", "r3", &contracts.MessageDelivered{Message: contracts.Message{ID: "m"}}),
		of("c2", "r2", &contracts.RequestRaised{Ask: contracts.Ask{ID: "q1"}}),
		of("c2", "r2", &contracts.RunEnded{Outcome: contracts.RunPaused}),
	} {
		require.False(t, f.see(e), "event %d", i)
	}
	require.True(t, f.see(of("", "r3", &contracts.RunEnded{Outcome: contracts.RunCompleted})))
}

func TestAWaitOnTheRootIsNotEndedByATasksRun(t *testing.T) {
	assert.False(t, concerns("", contracts.Event{Child: "c1", Type: "run.ended"}))
	assert.True(t, concerns("", contracts.Event{Child: "c1", Type: "request.pending"}))
	assert.False(t, concerns("c1", contracts.Event{Child: "c2", Type: "child.ended"}))
}
