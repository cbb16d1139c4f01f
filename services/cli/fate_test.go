package cli

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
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
			f := &fate{message: mine.ID}
			events := append(returned[:2:2], c.then...)
			for i, e := range events {
				require.Equal(t, i == len(events)-1, f.see(e), "event %d", i)
			}
			require.Equal(t, c.code, explain(new(app).verdict("t", f)).Code)
		})
	}
}
