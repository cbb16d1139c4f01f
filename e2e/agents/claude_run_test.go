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
}
