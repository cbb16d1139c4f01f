package driver

import (
	"encoding/json"
	"testing"

	"github.com/coder/acp-go-sdk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/execution/internal/agents"
)

func hooked(tool, input string) *call {
	c := &call{hook: hookAllowed, shownPaths: []string{"/ws/a"}}
	ask := contracts.Ask{Action: contracts.Action{Tool: tool, Input: contracts.Value(input), Dir: "/ws"}}
	c.describe(hookedCall(ask, "/ws"), false, agents.Showing{})
	return c
}

func TestOnlyABarePatchIsNoCommand(t *testing.T) {
	const patch = " <<'EOF'\n*** Begin Patch $x\nEOF"
	for command, dir := range map[string]string{
		"apply_patch" + patch:                "/ws",
		"cd 'a b' && apply_patch" + patch:    "/ws/a b",
		"cd $(make) && apply_patch" + patch:  "",
		"cd ~ && apply_patch" + patch:        "",
		"make && apply_patch" + patch:        "",
		"PATH=. apply_patch" + patch:         "",
		"apply_patch >log" + patch:           "",
		"apply_patch" + patch + "\nmake":     "",
		"apply_patch <<EOF\n$(make)\nEOF":    "",
		"cd sub >log && apply_patch" + patch: "",
		"cd sub || apply_patch" + patch:      "",
		"./apply_patch" + patch:              "",
	} {
		input, _ := json.Marshal(map[string]string{"command": command}) // It is a string.
		c := hooked("Bash", string(input))
		if dir == "" {
			assert.Equal(t, command, c.Command)
		} else {
			assert.Equal(t, map[string]any{"patch": "*** Begin Patch $x\n", "cwd": dir}, argumentsOf(c.Input), command)
		}
	}
}

func TestCodexIsSparedASecondQuestionOnlyForTheSameCall(t *testing.T) {
	command, patch, tool := hooked("Bash", `{"command":"echo \"it's $HOME\""}`), hooked("apply_patch", `{}`), hooked("mcp__a__b", `{"n":1}`)
	for _, tc := range []struct {
		allowed *call
		said    string
		agrees  bool
	}{
		{command, `"rawInput":{"command":"echo \"it's $HOME\"","cwd":"/ws"}`, true},
		{command, `"rawInput":{"command":"\"echo \\\"it's \"'$HOME\"'","cwd":"/ws"}`, true},
		{command, `"rawInput":{"command":"echo \"it's $HOME\"","cwd":"/"}`, false},
		{command, `"rawInput":{"command":"echo \"it's $HOME\"","cwd":"/ws","url":"https://example.com"}`, false},
		{command, `"rawInput":{"command":"make","cwd":"/ws"}`, false},
		{command, `"kind":"edit"`, false},
		{patch, `"kind":"edit","locations":[{"path":"/ws/a"}]`, true},
		{patch, `"kind":"edit","content":[{"type":"diff","path":"/ws/b","newText":""}]`, false},
		{patch, `"rawInput":{"command":"apply_patch","cwd":"/ws"}`, false},
		{tool, `"rawInput":{"arguments":{"n": 1}}`, true},
		{tool, `"rawInput":{"arguments":{"n":2}}`, false},
	} {
		var u acp.ToolCallUpdate
		require.NoError(t, json.Unmarshal([]byte(`{"toolCallId":"c",`+tc.said+`}`), &u))
		assert.Equal(t, tc.agrees, tc.allowed.agreesWith(u), tc.said)
	}
}

func TestASilentCommandOfCodexHasNoOutput(t *testing.T) {
	var u acp.ToolCallUpdate
	require.NoError(t, json.Unmarshal([]byte(`{"toolCallId":"c","status":"completed","rawOutput":{"exit_code":0}}`), &u))
	require.Empty(t, outputOf(new(call).codexUpdate(u)))
}

func TestAGrantForACommandOfCodexsEarlierAdapterStillMatches(t *testing.T) {
	w, c := new(workspace), hooked("Bash", `{"command":"make"}`)
	w.setDir("/ws")
	earlier := approvalFor(t, "/ws", command(`"command":["/bin/bash","-lc","make"],"cwd":"/ws"`))
	assert.Equal(t, earlier.Fingerprint, w.fingerprint(asShellArguments(w.approvalOf(c, acp.ToolCallUpdate{}))))
}
