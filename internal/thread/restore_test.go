package thread_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

// restoreAndRest restores the family, and lets every deadline pass. No run may come of that.
func (d *driver) restoreAndRest() string {
	story := d.do("restore 1m")
	require.Contains(d.t, story, "thread.restored")
	for _, line := range []string{"tick 10s", "tick 48h", "tick 48h"} {
		story += ", " + d.do(line)
	}
	require.NotContains(d.t, story, "run.dispatched")
	return "restore -> " + story
}

func TestALargeFamilyIsRestoredInCommitsThatFit(t *testing.T) {
	d := newDriver(t)
	d.hurried = true
	d.given("running")
	const tasks = 16
	for range tasks {
		d.given("report start_task")
	}
	for _, task := range d.family.Threads[1:] {
		d.given(task.Child + " at work")
		var calls []string
		for n := range 100 {
			calls = append(calls, "call "+strings.Repeat("c", 100+n))
		}
		d.given(task.Child + ": report " + strings.Join(calls, ", "))
	}
	commits := 0
	for story := ""; !strings.Contains(story, "thread.restored"); commits++ {
		decision := d.decide(d.input("restore"))
		require.False(t, decision.Empty())
		body, err := contracts.MessagePack.Marshal(decision.Events)
		require.NoError(t, err)
		require.Less(t, len(body), 1<<19)
		story = describe(decision)
	}
	require.Greater(t, commits, 1)
	require.Empty(t, those(d.audit.runs, "dispatched", "started"))
}
