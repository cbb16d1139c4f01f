//go:build released

package upgrade

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

// That dispatch hears only what is stored, and issues an item for each run and each idle teardown.
func TestANewNodeWorksForAReleasedDispatch(t *testing.T) {
	r := startReleased(t)
	r.UpgradeCreds()
	r.Belay(t, "", "admin", "init").RequireExit(0)
	r.Node.Stop()
	r.Node.Upgrade()
	thread := r.Thread("main", "puppet")
	r.converse(thread, "r1", "first")
	r.converse(thread, "r2", "second")
	r.converse(thread, "r3", "third")
	require.NotEmpty(t, r.AgentProcesses())
	require.Len(t, harness.All[*contracts.EnvironmentReady](thread), 1)
	r.Until("only the environment's item is left", func() bool { return len(thread.Work()) == 1 })
	require.Equal(t, []string{"belay.work.pool.default.default.main.r1"}, thread.Work())

	require.Equal(t, contracts.StopStopped, thread.AwaitStop(thread.Stop()).Outcome)
	r.Until("no work is left", func() bool { return len(thread.Work()) == 0 })
}
