//go:build linux && claude

package agents

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

// It runs with Claude's tests, as the package is large.
func TestCodexsNamesakeIsRefused(t *testing.T) {
	t.Parallel()
	agent := realagents.Setup(t, "codex")
	c := converseWith(t, agent, fmt.Sprintf("agents: {codex: {command: [%q]}}", realagents.CodexNamesake(t)))

	ended := c.RequireEnd(c.Send("RUN: touch unasked").Run, contracts.RunFailed)
	assert.Contains(t, ended.Error, `its program is "codex-acp", version "0.16.0"`)
	assert.Contains(t, ended.Error, "npm install -g @agentclientprotocol/codex-acp@")
	assert.NoFileExists(t, c.file("unasked"))
	c.belay.AwaitNoAgents()
}

func TestCodexResumesASessionOfItsNamesake(t *testing.T) {
	t.Parallel()
	agent := realagents.Setup(t, "codex")
	agent.Name, agent.Model = "mine", ""
	const entry = "sandbox: {mode: off}\nagents: {mine: %s}"
	earlier := fmt.Sprintf(`{command: [%q, -c, 'approval_policy="untrusted"'], pass_env: [OPENAI_API_KEY]}`, realagents.CodexNamesake(t))
	c := converseWith(t, agent, fmt.Sprintf(entry, earlier))
	run, request := c.provoke("RUN: touch first && echo made-$((6*7))")
	c.Answer(request.ID, contracts.Allow)
	c.RequireEnd(run, contracts.RunCompleted)
	c.AwaitStop(c.Stop())

	c.belay.Reconfigure(fmt.Sprintf("execution: {workspace_roots: [%q]}\n"+entry, c.dir, "{preset: codex}"))
	c.belay.Node.Restart()
	assert.Regexp(t, "(?s)RECALLED.*RUN touch first.*made-42", c.Reply(c.ask("RECALL:")))
	assert.Equal(t, "resume", c.restored())
	assert.Equal(t, "Bash", c.refuseOnlyCall("RUN: touch second").Tool)
}
