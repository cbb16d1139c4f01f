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
	assert.Contains(t, ended.Error, `its program is "@agentclientprotocol/codex-acp"`)
	assert.Contains(t, ended.Error, "npm install -g @zed-industries/codex-acp@")
	assert.NoFileExists(t, c.file("unasked"))
	c.belay.AwaitNoAgents()
}
