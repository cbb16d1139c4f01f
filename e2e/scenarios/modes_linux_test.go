package scenarios

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

func TestApprovalsSayHowMuchAThreadAsks(t *testing.T) {
	d, _ := start(t, harness.Options{Config: "{approval: {most: auto}, agents: {runner: {preset: shell}}}"})
	reads := []string{"cat src/%d.go", "grep -rn 'case %d' . | head", "cd src && sed -n 1,%dp main.go", "git log -%d 2>/dev/null"}

	// work makes 20 reads, 5 edits and 5 commands that write, and returns what a person was asked.
	work := func(name string, approvals contracts.Approvals) (*harness.Thread, []*contracts.RequestPending) {
		thread := d.Thread(name, "puppet")
		thread.Do(&contracts.Send{Text: "work", Approvals: approvals})
		turn := d.Puppet.Turn()
		ready := harness.Await[*contracts.EnvironmentReady](thread)
		require.True(t, ready.Whole(), ready.Unwalled)
		for i := range 5 {
			for _, read := range reads {
				require.Equal(t, "allowed", verdictOn(thread, turn, executing(fmt.Sprintf(read, i))), read)
			}
			require.NotEqual(t, "denied", verdictOn(thread, turn, puppet.Edit("", fmt.Sprint(turn.Dir, "/src/", i))))
			require.NotEqual(t, "denied", verdictOn(thread, turn, executing(fmt.Sprint("make part", i))))
		}
		return thread, harness.All[*contracts.RequestPending](thread)
	}

	_, asked := work("default", "")
	assert.Len(t, asked, 10)
	_, asked = work("edits", contracts.ApprovalsEdits)
	require.Len(t, asked, 5)
	assert.Equal(t, []string{"make part0", "make"}, []string{asked[0].Command, asked[0].Prefix})
	thread, asked := work("auto", contracts.ApprovalsAuto)
	assert.Empty(t, asked)
	assert.Equal(t, "approvals: auto", thread.AwaitSettled("q30").Rule)

	shell := d.Thread("shell", "runner")
	shell.Send("ls")
	assert.Equal(t, "pending", shell.AwaitVerdict("q1"))

	// A fleet that has not raised approval.most. The file is read before the next verdict.
	d.Reconfigure("approval: {}")
	_, asked = work("clamped", contracts.ApprovalsAuto)
	require.Len(t, asked, 10)
	assert.Contains(t, asked[0].Reason, "`approval.most` in the configuration is ask")
}
