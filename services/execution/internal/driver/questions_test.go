package driver

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

func TestARequestWaitsForTheCallWithItsArguments(t *testing.T) {
	announced := func(id string, input contracts.Value) *call {
		return &call{ToolCall: contracts.ToolCall{Call: id, Action: contracts.Action{Title: "belay_weather", Input: input}}}
	}
	ask := contracts.Ask{Action: contracts.Action{Tool: "weather", Input: `{"city":"Oslo"}`}}

	open := calls{"c1": announced("c1", `{"town":"Oslo"}`)}
	require.Nil(t, open.behind(ask, false), "the right call may still be in the pipe")
	require.Equal(t, "c1", open.behind(ask, true).Call)

	open["c2"] = announced("c2", `{"city":"Oslo"}`)
	require.Equal(t, "c2", open.behind(ask, false).Call)

	require.Equal(t, "c3", calls{"c3": announced("c3", "")}.behind(ask, false).Call, "some agents never give the arguments")
}
