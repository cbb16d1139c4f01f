package shim

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/clocktest"
)

func TestATreeOnALeashStopsWhileItsNodeIsSilentAndThenGoesOn(t *testing.T) {
	t.Parallel()
	inEachIsolation(t, func(r *rig) {
		spec := r.spec(`stay & echo ready; read -r line; echo went on; stay`)
		spec.Until, spec.SuspendAfter = time.Time{}, 400*time.Millisecond
		tree := r.start(spec)
		beatUntil := func(line string) {
			heard := make(chan struct{})
			defer close(heard)
			go func() {
				for beat := time.Tick(20 * time.Millisecond); ; tree.Extend(time.Time{}) {
					select {
					case <-beat:
					case <-heard:
						return
					}
				}
			}()
			r.expect(line)
		}
		var stopped func(pid int) int
		stopped = func(pid int) (count int) {
			for _, child := range listChildren()(pid) {
				if st, err := readStat(child); err == nil && st.state == "T" {
					count += 1 + stopped(child)
				}
			}
			return count
		}
		awaitStopped := func() {
			require.Eventually(r, func() bool { return stopped(tree.shim.cmd.Process.Pid) >= 2 }, patience, 10*time.Millisecond)
		}

		beatUntil("ready")
		awaitStopped()
		require.NoError(r, tree.Stdin.Close())
		beatUntil("went on")
		awaitStopped()
		r.kill(tree)
		require.Equal(r, "signal: terminated", tree.ExitReason())
	})
}

func TestASleepUsesUpNoGraceOfATreeOnALeash(t *testing.T) {
	t.Parallel()
	r := newRig(t, ProcessGroup)
	spec := r.spec(`trap 'echo cleaning; cat; exit 7' TERM; (echo ready; exec cat <&9) & wait`)
	spec.KillGrace, spec.SuspendAfter = 3*time.Second, never
	tree := r.start(spec)
	r.expect("ready")
	// Kill itself would keep the shim awake.
	require.NoError(t, tree.shim.encoder.Encode(order{Kill: true}))
	r.expect("cleaning")

	require.NoError(t, tree.shim.cmd.Process.Signal(syscall.SIGSTOP))
	clocktest.Outlast(time.Now().Add(spec.KillGrace))
	require.NoError(t, tree.shim.cmd.Process.Signal(syscall.SIGCONT))
	clocktest.Outlast(time.Now().Add(maxPause))
	require.NoError(t, tree.Stdin.Close())
	require.Equal(t, "exit status 7", r.exitReason(tree))
}
