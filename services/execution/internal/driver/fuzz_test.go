package driver

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"mvdan.cc/sh/v3/shell"

	"github.com/belay-run/belay/contracts"
)

// No frame gets an agent an approval, ends a call twice, or stops the driver from
// reading the next.
func FuzzAgentOutput(f *testing.F) {
	const update = `"method":"session/update","params":{"sessionId":"main","update":{"sessionUpdate":%s}}`
	for _, members := range []string{
		`"agent_message_chunk","content":{"type":"text","text":"hi"}`,
		`"tool_call","toolCallId":"b","title":"t","kind":"execute","rawInput":{"command":["sh","-c","ls"]},"locations":[{"path":"a"}]`,
		`"tool_call_update","toolCallId":"a","status":"completed","content":[{"type":"diff","path":"p","newText":"n"}],"rawOutput":"o"`,
		`"plan","entries":[{"content":"c","priority":"low","status":"pending"}]`,
		`"usage_update","used":1,"size":2,"cost":{"amount":0.5,"currency":"USD"}`,
		`"subagent_update","sessionId":"s","title":"t","state":{"state":"running"}`,
	} {
		f.Add(fmt.Sprintf(update, members))
	}
	f.Add(`"id":1,"method":"session/request_permission","params":{"sessionId":"main","toolCall":{"toolCallId":"a"},` +
		`"options":[{"optionId":"y","name":"y","kind":"allow_once"}]}`)
	f.Add(`"id":"e","method":"elicitation/create","params":{"sessionId":"main","mode":"form","message":"m","requestedSchema":{"type":"object"}}`)
	f.Add(`"id":9,"error":{"code":1,"message":"m"}`)
	f.Fuzz(func(t *testing.T, members string) {
		inTurn(t, func(p *peer) {
			p.startCall("main", "a")
			p.send("%s", members)
			p.send("%s", members)
			p.say("main", "still here")
			lines := p.take(&p.lines)
			require.Contains(t, lines, "turn says still here")
			require.LessOrEqual(t, strings.Count(strings.Join(lines, "\n")+"\n", "\nturn completed a\n"), 1)
			for _, answer := range p.take(&p.answers) {
				require.False(t, strings.HasSuffix(answer, " selected") && !strings.Contains(members, "reject_"), answer)
			}
		})
	})
}

// The line that policy judges has the very words that the agent will run.
func FuzzArgv(f *testing.F) {
	f.Add("rm", "a b; $(c) *")
	f.Add("A=1", "\n'")
	f.Fuzz(func(t *testing.T, program, arg string) {
		input, err := contracts.ValueOf(map[string]any{"command": []string{program, arg}})
		require.NoError(t, err)
		var sent struct{ Command []string }
		require.NoError(t, input.Decode(&sent))
		if line := commandOf(contracts.Action{Input: input}); line != "" {
			words, err := shell.Fields(line, func(string) string { return "" })
			require.NoError(t, err)
			require.Equal(t, sent.Command, words)
		}
	})
}
