//go:build linux && slow

package agents

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

func TestCodexsModelWaitsWhileItsScriptWaitsForAPerson(t *testing.T) {
	t.Parallel()
	agent := realagents.Setup(t, "codex")
	agent.Model = "gpt-6.2-sol"
	c := converse(t, agent)
	// After this time, Codex would have the model go on without the script's result.
	const patience = 8 * time.Second
	for code, answer := range map[string]*contracts.Answer{
		`await tools.exec_command({cmd: "touch denied"})`:             {Decision: contracts.Deny},
		`await tools.mcp__belay__ask_person({question: "Go ahead?"})`: {Value: `"yes"`},
	} {
		calls := len(c.scripted.Requests())
		run, request := c.provoke(script(fmt.Sprintf("// @exec: {\"yield_time_ms\": %d}\n%s", patience.Milliseconds(), code)))
		asked := time.Now()
		c.belay.Until("that time is past", func() bool { return time.Since(asked) > patience+2*time.Second })
		require.Equal(t, 1, len(c.scripted.Requests())-calls, code)
		answer.Request = request.ID
		c.Do(answer)
		c.RequireEnd(run, contracts.RunCompleted)
	}
	assert.NoFileExists(t, c.file("denied"))
}
