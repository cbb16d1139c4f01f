package browser

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/browser/internal/chromium"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

func TestAThreadShowsItsWork(t *testing.T) {
	s, thread, turn := start(t, harness.Options{Config: "approval: {expire_after: 3d}"})
	ann := s.visit("approver", mainPage)
	conversation, about := ann.In("Conversation"), ann.In("About this thread")
	plan := func(first, second string) {
		turn.Update(puppet.Object{"sessionUpdate": "plan", "entries": []puppet.Object{
			{"content": "Compile", "status": first, "priority": "high"}, {"content": "Ship", "status": second, "priority": "low"},
		}})
	}
	plan("in_progress", "pending")
	about.See("Compile , in progress Ship , pending")

	ask := turn.Ask("make", "make all")
	ann.In(firstCard).See("expires in 3 days")
	ann.Press("Allow once")
	require.Equal(t, "allow", ask.Outcome())
	turn.Update(puppet.Result("make", "built 12 targets"))
	conversation.See("make all completed built 12 targets")

	edit := puppet.Edit("edit", "fruit.txt")
	edit["content"] = []puppet.Object{{"type": "diff", "path": "fruit.txt", "oldText": "apples\npears\n", "newText": "apples\nplums\n"}}
	turn.Update(edit)
	turn.Update(puppet.Object{"sessionUpdate": "tool_call_update", "toolCallId": "edit", "status": "completed"})
	conversation.See("fruit.txt 1 line removed, 1 added @@ -1,2 +1,2 @@ apples -pears +plums")

	// The youngest child comes before an older one, because it is under its parent.
	reviewer, tester := turn.Spawn("Reviewer"), turn.Spawn("Tester")
	linter := reviewer.Spawn("Linter")
	linter.Say("No findings")
	linter.End()
	about.See("Reviewer c1 · subagent · puppet running Linter c3 · subagent · puppet completed Tester c2 · subagent · puppet running")
	reviewer.End()
	tester.End()

	plan("completed", "in_progress")
	about.See("Compile , completed Ship , in progress")
	turn.Update(puppet.Cost(0.42))
	turn.EndHaving(48210, 3105)
	thread.RequireEnd("r1", contracts.RunCompleted)
	thread.Send("Ship it")
	s.Puppet.Turn()
	require.Regexp(t, `TIMELINE r1 [\d.ms]+ r2 [\d.ms]+\+ `, about.See("Runs 2 Input tokens 48,210 Output tokens 3,105 Cost 0.42 USD"))
	bars := ann.Drawings()
	require.Len(t, bars, 2)
	require.Regexp(t, "^starting: .*waiting: ", bars[0])
	require.NotContains(t, bars[1], "waiting")

	require.NotContains(t, conversation.See("Ship it"), "No findings")
	ann.Press("Linter\nc3 · subagent · puppet\ncompleted")
	conversation.See("No findings")
}

func TestAPersonSearchesAndSeesANodesLoad(t *testing.T) {
	s, thread, turn := start(t, harness.Options{Config: "execution: {max_environments: 5}"})
	turn.Say("The linker lacks a symbol")
	turn.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
	s.begin("other", "Write the docs")
	s.Until("a heartbeat has counted both agents", func() bool {
		nodes, err := s.Client.Nodes(t.Context())
		return err == nil && nodes[0].Environments == 2
	})

	ann := s.visit("viewer", "/p/default")
	ann.See("Write the docs")
	ann.Fill("Search conversations", "linker sym")
	ann.Hit(chromium.Enter)
	found := ann.See("The linker lacks a symbol")
	require.Contains(t, found, "Build it")
	require.NotContains(t, found, "Write the docs")
	ann.Fill("Search conversations", "compiler")
	ann.Press("Search")
	ann.See("Nothing matches")

	ann.Press("Nodes")
	ann.See("2 of 5 agents")
}
