package driver

import (
	"testing"

	"github.com/coder/acp-go-sdk"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/execution/internal/agents"
)

func TestTheCommandIsFoundWhereEachAgentPutsIt(t *testing.T) {
	for input, want := range map[contracts.Value]string{
		``:                                       "the title",
		`{"command":"ls -l"}`:                    "ls -l",
		`{"command":["/bin/bash","-lc","ls x"]}`: "ls x",
		`{"command":["./bash","-c","ls x"]}`:     "./bash -c 'ls x'",
		`{"command":["rm","a b","; ls"]}`:        "rm 'a b' '; ls'",
		`{"cwd":"/work"}`:                        "",
		`{"command":7}`:                          "",
		`[1]`:                                    "",
	} {
		require.Equal(t, want, commandOf(contracts.Action{Title: "the title", Input: input}), "input %s", input)
	}
}

func TestArgumentsAreNoTitle(t *testing.T) {
	var c call
	c.describe(acp.ToolCallUpdate{Title: acp.PatchSet(`{"id":1}`), Name: acp.PatchSet("mcp__tracker__close")}, false, agents.Showing{})
	require.Equal(t, "mcp__tracker__close", c.Title)
}
