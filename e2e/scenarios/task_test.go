package scenarios

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

// delegate starts a task on the puppet, and waits until that has its prompt.
func delegate(t *testing.T, d *harness.Deployment, tools puppet.Tools, prompt string) *puppet.Turn {
	t.Helper()
	tools.StartTask("puppet", prompt)
	turn := d.Puppet.Turn()
	require.Equal(t, prompt, turn.Text())
	return turn
}

func endWith(turn *puppet.Turn, result string) {
	turn.Say(result)
	turn.End()
}

func about(task string) puppet.Object { return puppet.Object{"task": task} }

func requireToolError(t *testing.T, tools puppet.Tools, tool string, arguments puppet.Object, says string) {
	t.Helper()
	result := tools.Use(tool, arguments)()
	require.True(t, result.Failed, result.Text)
	require.Contains(t, result.Text, says)
}

func TestATaskIsCheckedAwaitedAndMessagedAndAFetchedResultWakesNobody(t *testing.T) {
	d, thread := start(t, harness.Options{})
	parent := begin(d, thread, "work")
	tools := parent.Tools()
	task := delegate(t, d, tools, "count")
	running := []puppet.Task{{Task: "c1", Status: "running"}}
	require.Equal(t, running, tools.Tasks("check_task", about("c1"))())
	require.Equal(t, running, tools.Tasks("wait_task", puppet.Object{"task": "c1", "timeout_seconds": 0.1})())

	timedOut := thread.Get().Seq
	wait := tools.Tasks("wait_task", about("c1"))
	thread.Await("task.awaited", func(e contracts.Event) bool { return e.Seq > timedOut })
	endWith(task, "seven")
	require.Equal(t, []puppet.Task{{Task: "c1", Status: "completed", Result: "seven"}}, wait())

	tools.Tasks("message_task", puppet.Object{"task": "c1", "message": "again"})()
	require.Same(t, task.Process, complete(t, d, thread, "r3", "again").Process)
	require.Equal(t, []puppet.Task{{Task: "c1", Status: "completed", Result: "done: again"}}, tools.Tasks("check_task", about("c1"))())

	parent.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
	requireIdle(t, thread)
	require.Len(t, harness.All[*contracts.ResultFetched](thread), 2)
	require.Equal(t, []string{"work", "count", "again"}, d.Puppet.Prompts())
}

func TestAParentStopsATaskAndAllThatItStarted(t *testing.T) {
	d, thread := start(t, harness.Options{})
	parent := begin(d, thread, "work")
	tools := parent.Tools()
	task := delegate(t, d, tools, "plan")
	grandchild := delegate(t, d, task.Tools(), "build")

	require.Equal(t, []puppet.Task{{Task: "c1", Status: "stopped"}}, tools.Tasks("stop_task", about("c1"))())
	require.False(t, task.Alive())
	require.False(t, grandchild.Alive())
	requireToolError(t, tools, "message_task", puppet.Object{"task": "c1", "message": "go on"}, "was stopped")
	parent.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
	requireIdle(t, thread)
}

func TestAParentLearnsWhyItsTaskFailed(t *testing.T) {
	d, thread := start(t, harness.Options{})
	tools := begin(d, thread, "work").Tools()
	task := delegate(t, d, tools, "build")
	task.Ask("build", "make")
	thread.AwaitPending("q1")
	task.Crash("out of memory")

	failed := tools.Tasks("wait_task", about("c1"))()[0]
	require.Equal(t, "failed", failed.Status)
	require.Contains(t, failed.Error, "out of memory")
	awaitListed(t, d, thread, contracts.StatePending)
}

func TestATaskWorksInItsParentsWorkspace(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "approval: {default: allow}"})
	parent := begin(d, thread, "work")
	d.Add("execution")
	require.NoError(t, os.WriteFile(filepath.Join(parent.Dir, "word"), []byte("tangerine"), 0o600))
	tools := parent.Tools()
	task := tools.StartTask("shell", "cat word")
	require.Equal(t, []puppet.Task{{Task: task, Status: "completed", Result: "tangerine"}}, tools.Tasks("wait_task", about(task))())
}

func TestATaskCannotGetPastADenyRuleForItsParentsAgent(t *testing.T) {
	d, thread := start(t, harness.Options{Config: `
approval:
  default: allow
  rules: [{decision: deny, agent: puppet, command: "touch *"}]`})
	parent := begin(d, thread, "work")
	tools := parent.Tools()
	tools.Tasks("wait_task", about(tools.StartTask("shell", "touch forbidden")))()
	require.Equal(t, contracts.RequestDenied, thread.AwaitSettled("q1").Outcome)
	require.NoFileExists(t, filepath.Join(parent.Dir, "forbidden"))

	alone := d.Thread("alone", "shell")
	alone.Send("touch allowed")
	require.Equal(t, contracts.RequestAllowed, alone.AwaitSettled("q1").Outcome)
}

func TestAPausedTaskIsAnsweredAtTheRootAndThenReturnsItsResult(t *testing.T) {
	d, thread := start(t, harness.Options{Config: parking})
	tools := begin(d, thread, "work").Tools()
	wait := tools.Tasks("wait_task", about(tools.StartTask("shell", "echo built")))
	thread.RequireEnd("r2", contracts.RunPaused)
	request := thread.Get().Requests[0]
	require.Equal(t, "c1", request.Child)
	require.Equal(t, "shell", request.Agent)

	thread.Answer(request.ID, contracts.Allow)
	require.Equal(t, []puppet.Task{{Task: "c1", Status: "completed", Result: "built\n"}}, wait())
}

func TestBadDelegationIsAToolError(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "limits: {depth: 1, tasks: 2}"})
	tools := begin(d, thread, "work").Tools()
	more := puppet.Object{"agent": "puppet", "prompt": "more"}
	requireToolError(t, tools, "start_task", puppet.Object{"agent": "nobody", "prompt": "work"}, `no agent "nobody"`)
	requireToolError(t, tools, "start_task", puppet.Object{"agent": "puppet", "prompt": " "}, "empty")
	for _, tool := range []string{"check_task", "wait_task", "stop_task"} {
		requireToolError(t, tools, tool, about("c9"), `no task "c9"`)
	}

	first := delegate(t, d, tools, "first")
	firstTools := first.Tools()
	requireToolError(t, firstTools, "start_task", more, "1 deep")
	delegate(t, d, tools, "second")
	requireToolError(t, tools, "start_task", more, "2 tasks are at work")
	requireToolError(t, firstTools, "stop_task", about("c2"), `no task "c2"`)
	require.Len(t, thread.Get().Children, 2)

	first.End()
	thread.RequireChildEnd("c1", contracts.ChildCompleted)
	delegate(t, d, tools, "third")
}

func TestWaitingParentsCannotKeepTheirTasksOffAFullNode(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "execution: {max_environments: 1}"})
	tools := begin(d, thread, "work").Tools()
	other := d.Thread("other", "puppet")
	other.Send("waits for room")
	task := delegate(t, d, tools, "plan")
	wait := tools.Tasks("wait_task", about("c1"))
	taskTools := task.Tools()

	endWith(delegate(t, d, taskTools, "build"), "built")
	endWith(task, "it was "+taskTools.Tasks("wait_task", about("c2"))()[0].Result)
	require.Equal(t, "it was built", wait()[0].Result)
	require.Equal(t, contracts.StatusStarting, other.Get().Status)
}
