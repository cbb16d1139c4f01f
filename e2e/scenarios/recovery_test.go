package scenarios

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/journal"
	machine "github.com/belay-run/belay/internal/thread"
)

func TestACommitWithoutItsEffectsIsFinishedWhenItsInputComesAgain(t *testing.T) {
	d, thread := start(t, harness.Options{})
	send := &contracts.Send{
		Header: contracts.Header{ID: "m1", Origin: contracts.OriginUser},
		Text:   "work", Mode: contracts.ModeAuto, Setup: thread.Setup,
	}
	// This is all that a dispatch does if it dies straight after its commit.
	log := slog.New(slog.DiscardHandler)
	b, err := bus.Open(t.Context(), d.Conn, 1, log)
	require.NoError(t, err)
	first, err := journal.New(b, log).Submit(t.Context(), thread.Ref, machine.Command{ID: send.ID, Verb: send.Verb(), Body: send}, machine.World{})
	require.NoError(t, err)

	require.Equal(t, *first.Receipt, thread.Do(send))
	complete(t, d, thread, "r1", "work")
}

func TestATreeWhoseSubreaperWasKilledIsNeverCalledDead(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has subreapers")
	}
	file := filepath.Join(t.TempDir(), "shim")
	d, thread := start(t, harness.Options{Config: fmt.Sprintf(
		"execution: {isolation: subreaper}\nagents: {puppet: {command: [sh, -c, 'echo $PPID >\"$0\"; exec \"$@\"', %q]}}", file)})
	begin(d, thread, "work")
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	shim, err := strconv.Atoi(strings.TrimSpace(string(text)))
	require.NoError(t, err)
	require.Greater(t, shim, 1)

	require.NoError(t, syscall.Kill(shim, syscall.SIGKILL))
	require.Contains(t, thread.RequireEnd("r1", contracts.RunAbandoned).Error, "could not show")
	d.Until("the node has tried the record", func() bool { return strings.Contains(d.Node.Log(), "cannot be shown to be dead") })
	require.Equal(t, contracts.StopFailed, thread.AwaitStop(thread.Stop()).Outcome)
	require.NotNil(t, thread.Lease())

	thread.Do(new(contracts.Recover))
	converse(t, d, thread, "r2", "go on")
}

func TestASteerThatIsNeverAnsweredFailsTheRunAndSaysSo(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "execution: {cancel_grace: 50ms}", Puppet: puppet.Traits{Steering: true}})
	turn := begin(d, thread, "work")
	steer := thread.Send("one more thing")
	turn.Steer(1)
	turn.End()
	require.Contains(t, thread.RequireEnd("r1", contracts.RunFailed).Error, "message "+steer.Message+", which may be unread")
}

func TestRecoverMovesAThreadWhoseNodeLeftInGoodOrder(t *testing.T) {
	d, thread := start(t, harness.Options{})
	converse(t, d, thread, "r1", "first")
	require.Equal(t, contracts.CodeInvalid, thread.Try(new(contracts.Recover)).Code, "its node is alive")

	d.Node.Stop()
	d.Add("execution")
	thread.Send("second")
	thread.Do(new(contracts.Recover))
	require.Contains(t, complete(t, d, thread, "r2", "second").Content[0].Text, "done: first")
}
