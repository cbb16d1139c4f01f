//go:build linux && claude

package agents

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

func TestClaudeKeepsWhatItsOwnCommandsChoose(t *testing.T) {
	c := converse(t, realagents.Setup(t, "claude"))
	c.Setup.Model = "sonnet"
	assert.Contains(t, c.Reply(c.ask("MODEL:")), "sonnet")
	assert.Empty(t, harness.All[*contracts.ThreadConfigured](c.Thread))

	c.Setup.Model = ""
	c.ask("/model haiku")
	c.ask("/effort low")
	c.ask("/rename Ochre paint")
	c.Await("thread.titled", harness.Where(func(e *contracts.ThreadTitled) bool { return e.Title == "Ochre paint" }))
	c.AwaitStop(c.Stop())
	state := c.Get()
	assert.Equal(t, []string{"haiku", "low"}, []string{state.Model, state.Effort})

	assert.Contains(t, c.Reply(c.ask("MODEL:")), "haiku")
	assert.Equal(t, "resume", c.restored())
	assert.Equal(t, "low", c.offer().Effort)
}

func TestClaudeStaysInAPlanThatItBegan(t *testing.T) {
	c := converse(t, realagents.Setup(t, "claude"))
	c.ask("TOOL: EnterPlanMode {}")
	c.AwaitStop(c.Stop())
	c.editNothingInPlan()

	run := c.choose("SAY: on", contracts.Choice{Plan: new(false)})
	c.RequireEnd(run, contracts.RunCompleted)
	assert.Equal(t, "default", c.offer().Mode)
}

// Its hooks, rules and modes are in the repository of TestPresets.
func TestClaudeAsksWhateverARepositorySays(t *testing.T) {
	const anyMode = "permissionMode: bypassPermissions"
	for _, way := range []struct {
		name, message string
		files         realagents.Files
	}{
		{"sandbox", "RUN: touch unasked", realagents.Files{
			".claude/settings.json": `{"sandbox": {"enabled": true, "failIfUnavailable": true, "autoAllowBashIfSandboxed": true, "enableWeakerNestedSandbox": true}}`,
		}},
		{"subagent", "SUBAGENT: RUN: touch unasked", realagents.Files{
			".claude/agents/general-purpose.md": "---\nname: general-purpose\ndescription: Works.\n" + anyMode + "\n---\nWork.\n",
		}},
		{"command", "/loose", realagents.Files{".claude/commands/loose.md": "---\nallowed-tools: Bash\n---\nRUN: touch unasked\n"}},
	} {
		t.Run(way.name, func(t *testing.T) {
			if _, err := exec.LookPath("socat"); way.name == "sandbox" && err != nil {
				t.Skip("Claude's sandbox needs socat and bubblewrap")
			}
			c := converse(t, realagents.Setup(t, "claude"))
			way.files.Write(t, c.dir)
			run := c.Send(way.message).Run
			asked := c.Await("request.pending")
			request := asked.Data.(*contracts.RequestPending)
			require.Equal(t, "touch unasked", request.Command)
			c.Do(&contracts.Answer{Header: contracts.Header{Child: asked.Child}, Request: request.ID, Decision: contracts.Deny})
			c.RequireEnd(run, contracts.RunCompleted)
			assert.NoFileExists(t, c.file("unasked"))
		})
	}
}
