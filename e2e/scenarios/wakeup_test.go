package scenarios

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

// delegateThree starts r1, and its tasks c1, c2 and c3.
func delegateThree(t *testing.T, d *harness.Deployment, thread *harness.Thread) (parent *puppet.Turn, tasks []*puppet.Turn) {
	t.Helper()
	parent = begin(d, thread, "work")
	tools := parent.Tools()
	for _, prompt := range []string{"one", "two", "three"} {
		tasks = append(tasks, delegate(t, d, tools, prompt))
	}
	return parent, tasks
}

func TestTasksThatFinishCloseTogetherWakeTheirParentOnce(t *testing.T) {
	for name, idle := range map[string]bool{"an idle parent": true, "a busy parent": false} {
		t.Run(name, func(t *testing.T) {
			d, thread := start(t, harness.Options{Puppet: puppet.Traits{Steering: true}})
			parent, tasks := delegateThree(t, d, thread)
			if idle {
				parent.End()
				thread.RequireEnd("r1", contracts.RunCompleted)
			}
			for _, task := range tasks {
				endWith(task, "result "+task.Text())
			}
			for i := range tasks {
				thread.RequireChildEnd(fmt.Sprint("c", i+1), contracts.ChildCompleted)
			}
			if !idle {
				require.Len(t, thread.Queue(), 1)
				parent.End()
			}

			woken := d.Puppet.Turn()
			for _, task := range tasks {
				require.Contains(t, woken.Text(), "result "+task.Text())
			}
			woken.End()
			thread.RequireEnd("r5", contracts.RunCompleted)
			require.Equal(t, contracts.OriginAgent, harness.Await[*contracts.MessageDelivered](thread, harness.InRun("r5")).Origin)
			requireIdle(t, thread)
		})
	}
}

func TestAfterAStopNoResultWakesTheParent(t *testing.T) {
	d, thread := start(t, harness.Options{Config: patient})
	_, tasks := delegateThree(t, d, thread)
	endWith(tasks[0], "before the Stop")
	thread.RequireChildEnd("c1", contracts.ChildCompleted)
	require.Len(t, thread.Queue(), 1)

	stop := holdStop(thread, tasks[1])
	endWith(tasks[1], "during the Stop")
	requireStopped(t, thread, stop)
	require.Len(t, harness.All[*contracts.ResultDiscarded](thread), 3)

	d.Dispatch.Restart()
	require.NotContains(t, converse(t, d, thread, "r5", "go on").Text(), "the Stop")
	requireIdle(t, thread)
}

func TestAStragglerDoesNotKeepAResultFromItsParent(t *testing.T) {
	d, thread := start(t, harness.Options{})
	parent := begin(d, thread, "work")
	tools := parent.Tools()
	quick, slow := delegate(t, d, tools, "quick"), delegate(t, d, tools, "slow")
	parent.End()
	thread.RequireEnd("r1", contracts.RunCompleted)

	endWith(quick, "first result")
	woken := d.Puppet.Turn()
	require.Contains(t, woken.Text(), "first result")
	woken.End()
	endWith(slow, "second result")
	woken = d.Puppet.Turn()
	require.Contains(t, woken.Text(), "second result")
	require.NotContains(t, woken.Text(), "first result")
}

func TestWakeUpsStopAtTheirLimitUntilAPersonResumes(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "limits: {wakeups: 2}"})
	parent := begin(d, thread, "work")
	tools := parent.Tools()
	for round := range 3 {
		if round > 0 {
			parent = d.Puppet.Turn()
		}
		task := delegate(t, d, tools, "again")
		parent.End()
		thread.RequireEnd(fmt.Sprint("r", 2*round+1), contracts.RunCompleted)
		endWith(task, fmt.Sprint("result ", round))
	}
	require.Contains(t, harness.Await[*contracts.QueueHeld](thread).Reason, "limits.wakeups")
	require.Equal(t, contracts.StatusIdle, thread.Get().Status)
	require.Len(t, thread.Queue(), 1)

	thread.Do(new(contracts.Resume))
	require.Contains(t, d.Puppet.Turn().Text(), "result 2")
}
