package follow

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/exit"
)

// The shell agent cannot steer, so the transcripts never see a message returned.
func TestFateOfAReturnedMessage(t *testing.T) {
	mine := contracts.Message{ID: "m"}
	in := func(run string, data contracts.Payload) contracts.Event {
		return contracts.Event{Seq: 1, Run: run, Data: data}
	}
	returned := []contracts.Event{
		in("r1", &contracts.MessageDelivered{Message: mine, Steer: true}),
		in("r1", &contracts.MessageReturned{Message: mine, Lane: contracts.LaneNext}),
	}
	for name, c := range map[string]struct {
		then []contracts.Event
		code string
	}{
		"its next run decides": {[]contracts.Event{
			in("r1", &contracts.RunEnded{Outcome: contracts.RunCompleted}),
			in("r2", &contracts.MessageDelivered{Message: mine}),
			in("r2", &contracts.RunEnded{Outcome: contracts.RunFailed}),
		}, "failed"},
		"a Stop leaves it queued": {[]contracts.Event{
			in("", &contracts.QueueHeld{}),
			in("r1", &contracts.RunEnded{Outcome: contracts.RunStopped}),
		}, "stopped"},
		"a quarantine leaves it queued": {[]contracts.Event{in("", &contracts.ThreadQuarantined{})}, "quarantined"},
	} {
		t.Run(name, func(t *testing.T) {
			f := &fate{message: mine.ID, left: leftovers{}}
			events := append(returned[:2:2], c.then...)
			for i, e := range events {
				require.Equal(t, i == len(events)-1, f.see(e), "event %d", i)
			}
			require.Equal(t, c.code, exit.Explain(verdict(testThread(), f)).Code)
		})
	}
}

// The shell agent has one request at a time, and always asks for it again.
func TestFateOutlastsAContinuationThatLeavesSomethingOver(t *testing.T) {
	in := func(run string, data contracts.Payload) contracts.Event {
		return contracts.Event{Seq: 1, Run: run, Data: data}
	}
	completed := &contracts.RunEnded{Outcome: contracts.RunCompleted}
	allowed := func(id string) contracts.Payload {
		return &contracts.RequestSettled{Request: id, Outcome: contracts.RequestAllowed}
	}
	continued := []contracts.Event{
		in("r1", &contracts.MessageDelivered{Message: contracts.Message{ID: "m"}}),
		in("r1", &contracts.RequestRaised{Ask: contracts.Ask{ID: "q1"}}),
		in("r1", &contracts.RequestRaised{Ask: contracts.Ask{ID: "q2"}}),
		in("r1", &contracts.RunEnded{Outcome: contracts.RunPaused}),
		in("", allowed("q1")),
		in("r2", &contracts.RunDispatched{}),
		in("r2", &contracts.RunContinued{Requests: []string{"q1"}}),
	}
	third := []contracts.Event{in("r3", &contracts.RunDispatched{}), in("r3", &contracts.RunContinued{Requests: []string{"q2"}}), in("r3", completed)}
	for name, then := range map[string][]contracts.Event{
		"an open request":  append([]contracts.Event{in("r2", completed), in("", allowed("q2"))}, third...),
		"an unused answer": append([]contracts.Event{in("", allowed("q2")), in("r2", completed)}, third...),
		"nothing": {
			in("", allowed("q2")), in("r2", &contracts.RequestRepeated{Request: "q2", Waiting: contracts.Waiting{Wait: 1}}), in("r2", completed),
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := &fate{message: "m", left: leftovers{}}
			events := slices.Concat(continued, then)
			for i, e := range events {
				require.Equal(t, i == len(events)-1, f.see(e), "event %d", i)
			}
			require.NoError(t, verdict(testThread(), f))
		})
	}
}

func TestAPauseIsPickedUpInAQuarantineUnlessItWasStopped(t *testing.T) {
	thread := contracts.Thread{Summary: contracts.Summary{Status: contracts.StatusQuarantined, LastRun: "r1", LastOutcome: contracts.RunPaused}}
	f, found := fateOfUnfinished(thread)
	require.True(t, found && f.paused)

	thread.Held = true
	_, found = fateOfUnfinished(thread)
	require.False(t, found)
}
