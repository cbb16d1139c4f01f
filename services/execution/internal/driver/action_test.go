package driver

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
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
