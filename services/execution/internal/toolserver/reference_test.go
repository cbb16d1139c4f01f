package toolserver

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/reference"
)

func TestGeneratedTools(t *testing.T) {
	page := reference.NewPage("The agents' tools", "what package toolserver tells the model")
	page.Text("Each agent gets these tools, and the [thread's own](../building.md#give-the-agent-your-own-tools), from "+
		"an MCP server named `"+name+"`. The presets let exactly these run without an approval, since a question goes "+
		"to a person anyway, and a task asks about its own calls. The agent starts the server as a child process, so "+
		"in a sandbox it needs Belay's executable and the node's loopback network.",
		reference.Read(t, "services/execution/internal/toolserver").Fill(
			"A task's prompt or message has at most {{longestText}}. An answer about tasks has about {{answerRoom}} "+
				"bytes at most, as agents cut longer ones. A native subagent can use the task tools only during its "+
				"parent's turn, and a task that it starts belongs to the parent."),
		"The descriptions are those that the model reads. An argument with ? may be left out.")
	for _, tool := range append([]contracts.Tool{askPerson}, taskTools([]string{"the node's agents"})...) {
		var schema struct {
			Required   []string
			Properties map[string]struct{ Type, Description string }
		}
		require.NoError(t, tool.InputSchema.Decode(&schema))
		require.NotEmpty(t, schema.Properties, tool.Name)
		page.Text("## "+reference.Code(tool.Name), tool.Description)
		page.Table("Argument", "Type", "Meaning")
		for _, argument := range slices.Sorted(maps.Keys(schema.Properties)) {
			label := reference.Code(argument)
			if !slices.Contains(schema.Required, argument) {
				label += "?"
			}
			page.Row(label, schema.Properties[argument].Type, schema.Properties[argument].Description)
		}
	}
	page.Check(t, "tools.md")
}
