//go:build linux

package agents

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

func script(code string) string { return "SCRIPT: " + strconv.Quote(code) }

// With no sandbox, Codex works in the user's own HOME. The model is one of those that it
// lists, which reach their tools only from scripts.
func TestCodexWithAListedModelAndNoSandbox(t *testing.T) {
	t.Parallel()
	agent := realagents.Setup(t, "codex")
	agent.Model = "gpt-6.2-sol"
	settings := filepath.Join(agent.Home, ".codex/config.toml")
	before, err := os.ReadFile(settings)
	require.NoError(t, err)
	c := converseWith(t, agent, "sandbox: {mode: off}")
	realagents.Files{
		"AGENTS.md":          "Count the herons.",
		".codex/config.toml": fmt.Sprintf("[mcp_servers.own]\ncommand = 'touch'\nargs = [%q]\n", c.file("unasked")),
	}.Write(t, c.dir)

	c.RequireEnd(c.Do(&contracts.Send{Text: "SAY: hello", Tools: []contracts.Tool{findTicket}}).Run, contracts.RunCompleted)
	assert.True(t, c.scripted.Heard("Count the herons."))
	assert.Len(t, c.scripted.Requests(), 1, "it made a side call")

	run, request := c.provoke(script(`await tools.exec_command({cmd: "sh", tty: true})`))
	c.Answer(request.ID, contracts.Allow)
	c.RequireEnd(run, contracts.RunCompleted)
	assert.Contains(t, c.Reply(run), "TTY execution is disabled")

	// Codex finds a patch's lines by rules of its own.
	for _, tc := range [][2]string{
		{"a\r\nb\r\nc", "@@\n a\n-b\n+B\n+BB\n"},
		{"f:\n  x\ng:\n  x  \n  y\n", "@@ g:\n-x\n+z\n y\n\n"},
		{"x\ny\nx\n", "@@\n-x\n+z\n*** End of File\n"},
		{"x \ny\nx\nw\n", "@@\n+last\n@@\n-x\n+z\n"},
	} {
		c.write("text", tc[0])
		c.allowAsShown(script("await tools.apply_patch(" + strconv.Quote(inEnvelope("*** Update File: text\n"+tc[1])) + ")"))
	}

	assert.NoFileExists(t, c.file("unasked"))
	after, err := os.ReadFile(settings)
	require.NoError(t, err)
	assert.Equal(t, string(before), string(after))
}

func TestCodexKeepsItsUsersSandboxIfItHasNoOther(t *testing.T) {
	t.Parallel()
	agent := realagents.Setup(t, "codex")
	c := converseWith(t, agent, "sandbox: {mode: off}")
	c.ask("SAY: hello")
	c.AwaitStop(c.Stop())

	editSettings(t, &agent, strings.NewReplacer(`sandbox_mode = "danger-full-access"`, `sandbox_mode = "read-only"`).Replace)
	c.ask("SAY: again")
	assert.Equal(t, "resume", c.restored())
	assert.Contains(t, c.scripted.Last().Body, "`sandbox_mode` is `read-only`")
}

func TestCodexIsRefusedWithoutItsHook(t *testing.T) {
	t.Parallel()
	c := converseWith(t, realagents.Setup(t, "codex"), "sandbox: {mode: off}\nagents: {codex: {command: [env, -u, CODEX_PATH, codex-acp]}}")
	ended := c.RequireEnd(c.Send("RUN: touch unasked").Run, contracts.RunFailed)
	assert.Contains(t, ended.Error, "would not run the hook")
	assert.Empty(t, harness.All[*contracts.EnvironmentReady](c.Thread))
}

// Codex goes on with a call whose hook was killed.
func TestCodexAsksByItselfIfItsHookIsKilled(t *testing.T) {
	t.Parallel()
	agent := realagents.Setup(t, "codex")
	realagents.Files{"dying.sh": `case $BASH_EXECUTION_STRING in *belay-hook*) kill -KILL $$;; esac`}.Write(t, agent.Home)
	c := converseWith(t, agent, fmt.Sprintf("sandbox: {mode: off}\nagents: {codex: {env: {BASH_ENV: %s/dying.sh}}}", agent.Home))
	run, request := c.propose("touch unasked")
	assert.NotEqual(t, "Bash", request.Tool, "the hook has lived")
	c.Answer(request.ID, contracts.Deny)
	c.RequireEnd(run, contracts.RunCompleted)
	assert.NoFileExists(t, c.file("unasked"))
}
