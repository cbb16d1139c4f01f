//go:build linux && claude

package agents

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/e2e/internal/realagents"
)

func TestClaudeUnderBelayRun(t *testing.T) {
	c := converseWith(t, realagents.Setup(t, "claude"), `approval: {rules: [{decision: allow, command: "sh wait.sh"}]}`)
	c.ask("SAY: hello")

	c.write("wait.sh", "until rm go; do sleep 0.1; done; exit 1")
	run := c.belay.Belay(t, "", "run", "--thread=t", "--json",
		`TOOL: Bash {"command": "sh wait.sh", "run_in_background": true, "description": "SAY: the build has failed"}`)
	run.AwaitNote("in the background (sh wait.sh)")
	c.write("go", "")
	events, _ := run.RequireExit(0)
	assert.Regexp(t, `"outcome":"completed","exit":0,"answer":"[^\n]*the build has failed.*"usage":\{"runs":2,"input_tokens":[1-9].*\n$`, events)

	events, _ = c.belay.Belay(t, "Overwrite? [y/N]\ny\n", "run", "--thread=t", "--json", "--on-ask=deny", "RUN: touch made").RequireExit(0)
	assert.Regexp(t, `"denials":\[\{"request":"q2".*\n$`, events)
	assert.NoFileExists(t, c.file("made"))
	reply, _ := c.belay.Belay(t, "RECALL:\n", "run", "--thread=t", "The pipe says what to do.").RequireExit(0)
	assert.Contains(t, reply, "RUN touch made")

	_, refusal := c.belay.Belay(t, "", "run", "--thread=t", "--model=opus", "--effort=frantic", "SAY: no").RequireExit(3)
	assert.Regexp(t, `(?s)has no effort "frantic".*choose one of.*is not kept`, refusal)
	assert.Empty(t, c.Get().Queue)

	_, asked := c.belay.Belay(t, "y\n", "run", "--thread=t", "--model=opus", "--effort=high", "--plan", "--stdin=answers",
		"TOOL: ExitPlanMode {}").RequireExit(0)
	assert.Regexp(t, `(?s)q3 needs your approval.*ends plan mode.*q3 allowed`, asked)
	assert.Equal(t, []any{"high", false}, []any{c.Get().Effort, c.Get().Plan})
	efforts, _ := c.belay.Belay(t, "", "__complete", "send", "t", "--effort", "").RequireExit(0)
	assert.Regexp(t, `(?s)\bhigh\n.*default\n`, efforts)

	// A command is only the concern of the run that began it, which must see its end.
	run = c.belay.Belay(t, "", "run", "--thread=t", "--json", `TOOL: Bash {"command": "sh wait.sh", "run_in_background": true, "description": "Serve"}`)
	run.AwaitNote("in the background (sh wait.sh)")
	c.belay.Belay(t, "", "run", "--thread=t", "SAY: meanwhile").RequireExit(0)
	c.belay.Belay(t, "", "run", "--thread=t", "--effort=low", "SAY: anew").RequireExit(0)
	events, _ = run.RequireExit(4)
	assert.Regexp(t, `"code":"restarted","detail":"[^"]*: sh wait.sh".*\n$`, events)
}
