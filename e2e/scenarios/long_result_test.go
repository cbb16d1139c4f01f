package scenarios

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

// chatter has a turn put out so many events. Pieces of the same kind would be joined.
func chatter(t *testing.T, turn *puppet.Turn, events int) (said string) {
	t.Helper()
	var burst []byte
	var text strings.Builder
	for i := range events / 2 {
		piece := fmt.Sprintf("line %d of a long reply\n", i)
		thought := puppet.Text("hm")
		thought["sessionUpdate"] = "agent_thought_chunk"
		burst = append(append(burst, turn.Frame(thought)...), turn.Frame(puppet.Text(piece))...)
		text.WriteString(piece)
	}
	require.NoError(t, turn.Write(burst))
	return text.String()
}

func TestAWokenParentIsToldTheCauseAndReadsAllOfALongResult(t *testing.T) {
	d, thread := start(t, harness.Options{})
	parent := begin(d, thread, "work")
	task := delegate(t, d, parent.Tools(), "report")
	parent.End()
	task.Say("This comes before a call, so it is no result.")
	task.Update(puppet.Call("c", "true"))
	task.Update(puppet.Result("c", ""))
	said := chatter(t, task, 3*contracts.MaxPage)
	require.Greater(t, len(said), 2*contracts.MaxResult)
	task.EndCancelled()

	woken := d.Puppet.Turn()
	require.Contains(t, woken.Text(), "failed\nThe cause: cut_off\n> …")
	require.Contains(t, woken.Text(), "call check_task with its task and page 1")
	tools := woken.Tools()
	require.Contains(t, tools.Use("check_task", about("c1"))().Text, `"cause":"cut_off"`)
	var whole strings.Builder
	for page, pages := 1, 1; page <= pages; page++ {
		head, body, _ := strings.Cut(tools.Use("check_task", puppet.Object{"task": "c1", "page": page})().Text, "\n")
		_, err := fmt.Sscanf(head, "The result of c1, page %d of %d:", new(int), &pages)
		require.NoError(t, err, head)
		whole.WriteString(body)
	}
	reply, problem, _ := strings.Cut(whole.String(), "\n\nIts error: ")
	require.Equal(t, said, reply)
	require.Contains(t, problem, "cancelled its turn")
}

func TestATalkativeTaskLeavesTheRootsConversationWhole(t *testing.T) {
	d, thread := start(t, harness.Options{})
	converse(t, d, thread, "r1", "the task")
	parent := begin(d, thread, "delegate")
	tools := parent.Tools()
	task := delegate(t, d, tools, "talk")
	chatter(t, task, 21_000)
	task.End()
	tools.Tasks("wait_task", about("c1"))()
	endWith(parent, "delegated")
	thread.RequireEnd("r2", contracts.RunCompleted)
	require.Greater(t, thread.Get().Seq, uint64(21_000))

	fork := d.Thread("fork", "puppet")
	fork.Do(&contracts.Fork{From: thread.Thread})
	// The puppet cannot restore a session, so after a Stop it is told as after a move.
	requireStopped(t, thread, thread.Stop())
	for run, next := range map[string]*harness.Thread{"r1": fork, "r4": thread} {
		turn := converse(t, d, next, run, "go on")
		require.Equal(t, []string{"the task", "delegate"}, retold(turn))
		requireTold(t, turn, "> done: the task", "> delegated")
		require.NotContains(t, turn.Text(), "left out")
	}
}
