//go:build linux && claude

package agents

import (
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

// A real model writes its plan to the file that Claude names, and gives the tool no argument.
func TestClaudesPlanComesFromItsFile(t *testing.T) {
	t.Parallel()
	agent := realagents.Setup(t, "claude")
	c := converseWith(t, agent, "approval: {default: allow}")
	c.RequireEnd(c.Do(&contracts.Send{Text: "SAY: planning", Plan: new(true), Tools: []contracts.Tool{findTicket}}).Run, contracts.RunCompleted)
	file := regexp.MustCompile(regexp.QuoteMeta(agent.Home) + `/\.claude/plans/[\w-]+\.md`).FindString(agent.Scripted.Last().Body)
	require.NotEmpty(t, file)

	c.ask("WRITE: " + file + " Keep the tests")
	_, request := c.provoke("TOOL: ExitPlanMode {}")
	assert.Equal(t, "Keep the tests\n", request.Plan)
}

func TestClaudeShowsWhatItsOwnToolsWillDo(t *testing.T) {
	t.Parallel()
	c := converse(t, realagents.Setup(t, "claude"))
	require.NoError(t, os.Mkdir(c.file("sub"), 0o700))
	allow := func(directive string) *contracts.RequestPending {
		run, request := c.provoke(directive)
		c.Answer(request.ID, contracts.Allow)
		c.RequireEnd(run, contracts.RunCompleted)
		return request
	}

	// Claude takes straight quotes for curly ones.
	c.write("quoted", "“a” and “a”\n")
	loose := allow(toolboxes["claude"].replace(c.file("quoted"), `"a"`, "b", true))
	assert.Contains(t, loose.Title, "the result of changing quoted (20 bytes) at every match is not known")
	c.requireContent("quoted", "b and b\n")

	// It reads other names for the arguments, and a relative path starts where its shell is.
	c.write("sub/near", "old\n")
	allow("RUN: cd sub && touch here")
	near := allow(tool("Write", arguments{"path": "near", "file_text": "new\n"}))
	assert.Equal(t, []contracts.Diff{{Path: c.file("sub/near"), Old: "old\n", New: "new\n"}}, near.Diffs)
	c.requireContent("sub/near", "new\n")

	c.write("sub/book.ipynb", `{"cells": [{"cell_type": "code", "id": "a", "metadata": {}, "source": ["x = 1\n", "y = 2"], "outputs": []}],
		"metadata": {}, "nbformat": 4, "nbformat_minor": 5}`)
	c.ask(tool("Read", arguments{"file_path": c.file("sub/book.ipynb")}))
	cell := allow(tool("NotebookEdit", arguments{"notebook_path": "book.ipynb", "cell_id": "a", "new_source": "z = 3"}))
	assert.Equal(t, "edit", cell.ToolKind)
	assert.Equal(t, []string{c.file("sub/book.ipynb")}, cell.Paths)
	assert.Equal(t, []contracts.Diff{{Path: c.file("sub/book.ipynb"), Old: "x = 1\ny = 2", New: "z = 3"}}, cell.Diffs)

	_, monitor := c.provoke(tool("Monitor", arguments{"command": "git push", "description": "Watch", "timeout_ms": 5000}))
	assert.Equal(t, "execute", monitor.ToolKind)
	assert.Equal(t, "git push", monitor.Command, "rules about commands must see it")
}
