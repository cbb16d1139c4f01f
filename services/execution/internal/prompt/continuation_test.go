package prompt

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

func TestAContinuationSaysWhetherAHostIsOpenAndWhichCallWasCutOff(t *testing.T) {
	var events []contracts.Event
	for _, data := range []contracts.Payload{
		&contracts.ToolStarted{ToolCall: contracts.ToolCall{Call: "a", Action: contracts.Action{Command: "cat readme"}}},
		&contracts.ToolEnded{Call: "a", Outcome: contracts.ToolCompleted},
		&contracts.ToolStarted{ToolCall: contracts.ToolCall{Call: "b", Action: contracts.Action{Command: "npm ci"}}},
		&contracts.ToolEnded{Call: "b", Outcome: contracts.ToolInterrupted},
		&contracts.RunEnded{Outcome: contracts.RunPaused},
	} {
		events = append(events, contracts.Event{Run: "r1", Data: data})
	}
	for result, want := range map[contracts.RequestOutcome]string{
		contracts.RequestAllowed: "is now open", contracts.RequestDenied: "was denied", contracts.RequestExpired: "stays closed",
	} {
		outcomes := []wire.Outcome{{Request: "q1", Action: contracts.Action{Host: "registry.example"}, Result: result}}
		text := tell(outcomes, siblingsIn(events, outcomes)).Text.Text
		assert.Regexp(t, "This host "+want+".*\n> registry.example\n", text)
		assert.Regexp(t, "was interrupted.*\n> npm ci\n", text)
		assert.NotContains(t, text, "cat readme")
		assert.NotContains(t, text, "have not run")
	}
}
