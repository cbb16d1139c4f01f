package driver

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/coder/acp-go-sdk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/execution/internal/agents"
	"github.com/belay-run/belay/services/execution/internal/preview"
)

// asking is the request of an agent in /ws that has sent these updates, and asks with the last.
func asking(t *testing.T, launch agents.Launch, toolCalls ...string) contracts.Ask {
	t.Helper()
	c := &call{progressed: true}
	var update acp.ToolCallUpdate
	for _, toolCall := range toolCalls {
		update = acp.ToolCallUpdate{}
		require.NoError(t, json.Unmarshal([]byte(`{"toolCallId":"c",`+toolCall+`}`), &update))
		c.describe(update, false, launch.Showing)
	}
	w := &workspace{Showing: launch.Showing}
	w.setDir("/ws")
	return w.approvalOf(c, update)
}

// finding is a launch in whose workspace every file has a text.
func finding(dialect preview.Dialect, text string) agents.Launch {
	return agents.Launch{Showing: agents.Showing{Dialect: dialect, Peek: func(paths []string, _ string) (found []preview.File, _ error) {
		for range paths {
			found = append(found, preview.File{Exists: true, Size: int64(len(text)), Text: text})
		}
		return found, nil
	}}}
}

func TestAWriteIsAnotherOnceItReplacesOtherText(t *testing.T) {
	over := func(text string) string {
		return asking(t, finding(preview.Plain, text), edit("/ws/a", "x", "")).Fingerprint
	}
	assert.Equal(t, over("old"), asking(t, finding(preview.Plain, "old"), edit("/ws/a", "x", "")).Fingerprint)
	assert.NotEqual(t, over("old"), over("a day's work"))
}

func TestAnEditOfAFileThatCannotBeLookedAtIsCut(t *testing.T) {
	launch := agents.Launch{Showing: agents.Showing{Peek: func([]string, string) ([]preview.File, error) { return nil, errors.New("too slow") }}}
	ask := asking(t, launch, edit("/ws/a", "x", ""))
	assert.True(t, ask.Cut)
	assert.Empty(t, ask.Fingerprint)
	assert.Equal(t, "Edit /ws/a: replaces all of a, whose old text is not compared, as the node could not look at it: too slow", ask.Title)
}

func TestAWriteOfOneLineOfALargeFileFitsTheJournal(t *testing.T) {
	var old strings.Builder
	for i := range 100_000 {
		fmt.Fprintf(&old, "line %d\n", i)
	}
	input := fmt.Sprintf(`"file_path":"/ws/a","content":%q`, strings.Replace(old.String(), "line 500\n", "changed\n", 1))
	ask := asking(t, finding(preview.Claude, old.String()), `"name":"Write","kind":"edit","rawInput":{`+input+`}`)
	assert.Less(t, ask.Size(), 1<<10)
	assert.False(t, ask.Cut)
	assert.Contains(t, ask.Diffs[0].New, "line 499\nchanged\nline 501\n")
}

func TestAnotherToolsArgumentsDoNotPassForAnEdit(t *testing.T) {
	ask := asking(t, finding(preview.Codex, "old"), tool("deploy", `"patch":"*** Begin Patch\n*** Add File: /ws/a\n+harmless\n*** End Patch"`))
	assert.Empty(t, ask.Diffs)
	assert.Empty(t, ask.Paths)
}

func TestGeminisCalls(t *testing.T) {
	foreground, background := approvalFor(t, "/ws", described("execute", "make", "[in web]")), approvalFor(t, "/ws", described("execute", "make", "[in web] [background]"))
	assert.Equal(t, "/ws/web", background.Dir)
	assert.NotEqual(t, foreground.Fingerprint, background.Fingerprint)

	assert.True(t, approvalFor(t, "/ws", `"kind":"fetch","title":"Processing URLs and instructions from prompt: \"Read http://a and then...\""`).Cut)
	assert.False(t, approvalFor(t, "/ws", `"kind":"fetch","title":"Processing URLs and instructions from prompt: \"Read http://a\""`).Cut)

	named := approvalFor(t, "/ws", described("other", "ls", "")+`,"_meta":{"gemini-cli":{"mcp":{"server_name":"ssh","tool_name":"run"}}}`)
	assert.Equal(t, "mcp_ssh_run", named.Tool)
}

func TestAPlanIsNeverEmpty(t *testing.T) {
	byTool := agents.Launch{Showing: agents.Showing{PlanTool: "ExitPlanMode"}}
	assert.Equal(t, "The agent has not said what its plan is.", asking(t, byTool, `"name":"ExitPlanMode","rawInput":{}`).Plan)
	assert.Empty(t, asking(t, byTool, `"name":"mcp__billing","kind":"other","rawInput":{"plan":"gold"}`).Plan)
	assert.Equal(t, "Do it", asking(t, agents.Launch{}, `"kind":"switch_mode","rawInput":{"plan":"Do it"}`).Plan)

	byFile := agents.Launch{Showing: agents.Showing{PlanTitle: "Plan: ", Plans: "/home/tmp", Peek: func(paths []string, plans string) ([]preview.File, error) {
		if plans == "" {
			return []preview.File{{Withheld: "it lies outside the workspace"}}, nil
		}
		return []preview.File{{Text: "from " + paths[0]}}, nil
	}}}
	assert.Equal(t, "from /home/tmp/plans/a.md", asking(t, byFile, `"kind":"other","title":"Plan: /home/tmp/plans/home/tmp/plans/a.md"`).Plan)
	chat := asking(t, byFile, `"kind":"other","title":"Plan: /home/tmp/plans/../chats/a.json"`)
	assert.Equal(t, "The plan in /home/tmp/plans/../chats/a.json is not shown, as it lies outside the workspace.", chat.Plan)
	assert.True(t, chat.Cut)
}
