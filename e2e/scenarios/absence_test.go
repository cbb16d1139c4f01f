package scenarios

import (
	"bufio"
	"context"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

func TestWorkThatWaitsForAGoneNodeSaysSoAndCanBeStopped(t *testing.T) {
	dir := t.TempDir()
	d, thread := start(t, harness.Options{Config: fmt.Sprintf("execution: {node: one, workspace_roots: [%q]}", dir)})
	bound := d.Thread("bound", "puppet")
	bound.Setup.Workspace.Dir = dir
	converse(t, d, thread, "r1", "first")
	converse(t, d, bound, "r1", "first")
	d.Node.Stop()
	require.Nil(t, thread.Get().WaitsFor, "it has no work")

	bound.Send("second")
	missing := bound.Get().WaitsFor
	require.Equal(t, "one", missing.Node)
	require.False(t, missing.Movable)
	require.NotContains(t, missing.Detail, "recover")
	require.Equal(t, contracts.ProofNoProcess, requireStopped(t, bound, bound.Stop()).Proof)
	requireHeld(t, bound, contracts.StatusIdle, "second")
	require.Nil(t, bound.Get().WaitsFor)

	for _, command := range []string{"send main second", "show main", "watch main", "send main third --wait", "run --thread main fourth"} {
		remark := awaitLine(t, d, command, "Waiting for node one")
		require.Contains(t, remark, "`belay stop main`")
		require.Contains(t, remark, "`belay recover main`")
	}
	d.Node.Start()
	require.Nil(t, thread.Get().WaitsFor)
	complete(t, d, thread, "r2", "second")
}

func TestWorkForAPoolWithNoLiveNodeSaysSoAndCanBeStopped(t *testing.T) {
	d, thread := start(t, harness.Options{})
	thread.Setup.Pool = "gpu"
	thread.Send("work")
	state := thread.Get()
	require.Equal(t, contracts.StatusStarting, state.Status)
	require.Equal(t, "gpu", state.WaitsFor.Pool)
	require.Contains(t, awaitLine(t, d, "show main", "Waiting for pool gpu"), "`belay stop main`")
	requireStopped(t, thread, thread.Stop())

	thread.Do(new(contracts.Resume))
	d.Reconfigure("execution: {pool: gpu}")
	d.Add("execution")
	require.Nil(t, thread.Get().WaitsFor)
	complete(t, d, thread, "r2", "work")
}

func TestARecoveredFamilyStaysOnTheNodeOfWhicheverThreadRunsFirst(t *testing.T) {
	d, thread := start(t, harness.Options{})
	delegate(t, d, begin(d, thread, "work").Tools(), "count")
	requireStopped(t, thread, thread.Stop())
	d.Node.Stop()
	thread.Do(new(contracts.Recover))
	second := d.Add("execution")
	child := thread.SendTo("c1", "count again")
	d.Puppet.Turn().End()
	thread.RequireEnd(child.Run, contracts.RunCompleted)
	home := harness.Await[*contracts.RunStarted](thread, harness.InRun(child.Run)).Node

	// Only another node is there to take the root's run.
	second.Stop()
	d.Add("execution")
	root := thread.Send("go on")
	require.NotNil(t, thread.Get().WaitsFor)
	require.Equal(t, home, thread.Get().WaitsFor.Node)
	second.Start()
	require.Equal(t, home, harness.Await[*contracts.RunStarted](thread, harness.InRun(root.Run)).Node)
}

// awaitLine runs a belay command until it prints a line with a text, and kills it.
func awaitLine(t *testing.T, d *harness.Deployment, command, text string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, harness.Binary(t, "belay"), strings.Fields(command)...)
	cmd.Env = []string{"NATS_URL=" + d.NATS.URL(), "HOME=" + t.TempDir()}
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	cmd.Stderr = cmd.Stdout
	require.NoError(t, cmd.Start())
	var lines []string
	found := false
	for scanner := bufio.NewScanner(out); !found && scanner.Scan(); {
		lines, found = append(lines, scanner.Text()), strings.Contains(scanner.Text(), text)
	}
	cancel()
	_ = cmd.Wait() // It may have been killed.
	require.True(t, found, "belay %s did not say %q, but %q", command, text, lines)
	return lines[len(lines)-1]
}
