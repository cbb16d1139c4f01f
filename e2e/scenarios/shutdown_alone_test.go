package scenarios

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/bus"
)

func TestANodeShutsDownWithoutDispatchAndNothingIsLost(t *testing.T) {
	d, thread := start(t, harness.Options{Secured: true, Config: "execution: {drain_timeout: 100ms, cancel_grace: 100ms, kill_grace: 100ms}"})
	edit(t, d, thread, "first", "echo one >notes")
	turn := begin(d, thread, "second")
	shell := runLongCommand(thread, turn)
	thread.SendAs(contracts.ModeQueue, "third")

	d.Dispatch.Stop()
	harness.Sh(t, turn.Dir, "echo two >>notes")
	turn.Say("unheard words")
	d.Until("the node waits for dispatch's answer", func() bool {
		last, err := bus.Over(d.JS).Last(t.Context(), contracts.StreamInbox, ">")
		return err == nil && last != nil && bytes.Contains(last.Data, []byte("unheard words"))
	})
	d.Node.Stop()
	require.False(t, turn.Alive() || shell.Alive())
	require.Empty(t, d.AgentProcesses())

	d.Dispatch.Start()
	require.Contains(t, thread.RequireEnd("r2", contracts.RunFailed).Error, "shut down")
	require.Equal(t, "unheard words", thread.Reply("r2"))
	require.Equal(t, contracts.ToolInterrupted, thread.AwaitResult("c1").Outcome)
	requireHeld(t, thread, contracts.StatusIdle, "third")

	// Only the last checkpoint can bring the files to another node.
	d.Add("execution")
	thread.Do(new(contracts.Recover))
	thread.Do(new(contracts.Resume))
	require.Equal(t, map[string]string{"notes": "one\ntwo\n"}, harness.Files(t, complete(t, d, thread, "r3", "third").Dir))
	require.Len(t, d.Puppet.Prompts(), 3)
	require.Empty(t, harness.All[*contracts.ThreadQuarantined](thread))
}
