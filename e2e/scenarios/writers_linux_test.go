package scenarios

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

const writers = `
loop='while :; do echo more >> "$0"; sleep 0.02; done'
sh -c "$loop" ampersand &
nohup sh -c "$loop" nohup >/dev/null 2>&1 &
setsid sh -c "trap '' TERM HUP; $loop" setsid &
(setsid sh -c "$loop" double-fork &)
`

func TestAStopLeavesNoWriterAndTouchesNothingElse(t *testing.T) {
	// With auto, the node starts on a host that allows no namespace too, and says so.
	for proof, isolation := range map[contracts.Proof]string{contracts.ProofNamespace: "auto", contracts.ProofSubreaper: "subreaper"} {
		t.Run(string(proof), func(t *testing.T) {
			d, thread := start(t, harness.Options{Config: "execution: {kill_grace: 200ms, isolation: " + isolation + "}"})
			turn := begin(d, thread, "work")
			if isolation == "auto" && harness.Await[*contracts.RunStarted](thread).Isolation != proof {
				t.Skip("this host allows no PID namespace")
			}
			neighbour := begin(d, d.Thread("neighbour", "puppet"), "work")
			neighbourShell := neighbour.Shell("sleep 600")
			bystander := exec.CommandContext(t.Context(), "cat")
			feed, err := bystander.StdinPipe()
			require.NoError(t, err)
			require.NoError(t, bystander.Start())

			left := turn.Shell(writers)
			d.Until("all four write", func() bool { return len(sizes(t, turn.Dir)) == 4 })
			require.True(t, left.Alive())

			require.Equal(t, proof, requireStopped(t, thread, thread.Stop()).Proof)
			require.False(t, left.Alive())
			settled := sizes(t, turn.Dir)
			require.True(t, converse(t, d, thread, "r2", "go on").Alive())
			require.Equal(t, settled, sizes(t, turn.Dir))

			require.True(t, neighbour.Alive())
			require.True(t, neighbourShell.Alive())
			require.NoError(t, feed.Close())
			require.NoError(t, bystander.Wait(), "cat ends by itself, and of no signal")
		})
	}
}

func sizes(t *testing.T, dir string) map[string]int64 {
	t.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	sizes := map[string]int64{}
	for _, entry := range entries {
		info, err := entry.Info()
		require.NoError(t, err)
		sizes[entry.Name()] = info.Size()
	}
	return sizes
}
