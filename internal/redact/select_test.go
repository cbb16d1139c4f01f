package redact

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

func TestAScheduledMessageTakesItsScheduleAlong(t *testing.T) {
	added := new(contracts.ScheduleAdded)
	added.ID, added.Text = "once", "a secret"
	events := func(yield func(contracts.Event, error) bool) {
		for i, data := range []contracts.Payload{
			added,
			&contracts.MessageQueued{Message: contracts.Message{ID: "other", Text: "hi"}},
			&contracts.ScheduleFired{Schedule: "once", Message: "m"},
			&contracts.MessageQueued{Message: contracts.Message{ID: "m", Text: "a secret"}},
		} {
			if !yield(contracts.Event{Seq: uint64(i) + 1, Data: data}, nil) {
				return
			}
		}
	}
	s, err := Select(events, &contracts.Redact{Message: "m"})
	require.NoError(t, err)
	require.Equal(t, []contracts.EventRange{{First: 1, Last: 1}, {First: 4, Last: 4}}, s.Events)
	require.Equal(t, []string{"once"}, s.Schedules)
}
