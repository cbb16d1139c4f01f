package shim

import (
	"context"
	"fmt"
	"io"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/clocktest"
)

const stubborn = `trap "" TERM; stay & echo ready; stay`

func TestKillNeedsNoGraceForACooperativeTree(t *testing.T) {
	inEachIsolation(t, func(r *rig) {
		tree := r.start(r.spec(`stay & (stay &); nohup cat <&9 >/dev/null & echo ready; read -r line`))
		r.expect("ready")
		r.kill(tree)
		require.Equal(r, "signal: terminated", tree.ExitReason())
		r.kill(tree)
	})
}

func TestKillLetsAProcessCleanUp(t *testing.T) {
	inEachIsolation(t, func(r *rig) {
		tree := r.start(r.spec(`trap 'sh -c "echo cleaning; cat"; exit $?' TERM; (echo ready; exec cat <&9) & wait`))
		r.expect("ready")
		require.ErrorIs(r, tree.Kill(r.briefly()), context.DeadlineExceeded)
		r.expect("cleaning")
		require.NoError(r, tree.Stdin.Close())
		r.kill(tree)
		require.Equal(r, "exit status 0", tree.ExitReason())
	})
}

func TestKillContinuesAStoppedProcess(t *testing.T) {
	inEachIsolation(t, func(r *rig) {
		tree := r.start(r.spec(`
			trap "exit 7" TERM
			(kill -STOP $$; echo ready) &
			while [ -p lifeline ]; do :; done`))
		r.expect("ready")
		r.kill(tree)
		require.Equal(r, "exit status 7", tree.ExitReason())
	})
}

func TestKillOverrulesAfterTheGrace(t *testing.T) {
	inEachIsolation(t, func(r *rig) {
		spec := r.spec(stubborn)
		spec.KillGrace = 100 * time.Millisecond
		tree := r.start(spec)
		r.expect("ready")

		cancelled, cancel := context.WithCancel(r.ctx)
		cancel()
		// A caller that is held up for the whole grace finds the tree dead.
		require.Contains(r, []error{context.Canceled, nil}, tree.Kill(cancelled))
		require.Equal(r, "signal: killed", r.exitReason(tree))
		r.kill(tree)
	})
}

func TestKillBeatsATreeThatKeepsForking(t *testing.T) {
	for name, script := range map[string]string{
		"orphans": `for i in 1 2 3; do while [ -p lifeline ]; do (true &); done & done`,
		"hopping": `for i in 1 2 3; do sh -c "$HOP"; done`,
	} {
		t.Run(name, func(t *testing.T) {
			inEachIsolation(t, func(r *rig) {
				spec := r.spec(`trap "" TERM; ` + script + `; echo ready; stay`)
				spec.Env = append(spec.Env, `HOP=[ -p lifeline ] && sh -c "$HOP" &`)
				spec.KillGrace = 50 * time.Millisecond
				tree := r.start(spec)
				r.expect("ready")
				r.kill(tree)
			})
		})
	}
}

func TestKillLeavesOtherProcessesAlone(t *testing.T) {
	inEachIsolation(t, func(r *rig) {
		other := newRig(r.T, r.isolation)
		bystander := other.start(other.spec("cat"))

		spec := r.spec(stubborn)
		spec.KillGrace = 0
		tree := r.start(spec)
		r.expect("ready")
		r.kill(tree)

		_, err := io.WriteString(bystander.Stdin, "still here\n")
		require.NoError(r, err)
		other.expect("still here")
	})
}

func TestDescendantsOutliveTheProgram(t *testing.T) {
	inEachIsolation(t, func(r *rig) {
		// The group's signal hits the program, and must miss the shim.
		tree := r.start(r.spec(`trap "" USR1; stay & trap - USR1; kill -USR1 0`))
		require.Equal(r, "signal: "+syscall.SIGUSR1.String(), r.exitReason(tree))
		r.requireAlive()
		r.kill(tree)
	})
}

func TestShimSurvivesStraySignals(t *testing.T) {
	inEachIsolation(t, func(r *rig) {
		tree := r.start(r.spec(`echo ready; read -r line; exit 5`))
		r.expect("ready")
		for _, sig := range []syscall.Signal{
			syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGTSTP,
		} {
			require.NoError(r, tree.shim.cmd.Process.Signal(sig))
		}
		require.NoError(r, tree.Stdin.Close())
		require.Equal(r, "exit status 5", r.exitReason(tree))
		r.kill(tree)
	})
}

func TestTreeDiesWhenHeartbeatsStop(t *testing.T) {
	inEachIsolation(t, func(r *rig) {
		tree := r.start(r.spec(stubborn))
		r.expect("ready")
		tree.Extend(time.Now().Add(20 * time.Millisecond))
		require.Equal(r, heartbeatStopped, r.exitReason(tree))
		require.Empty(r, r.rest())
		r.kill(tree)
	})
}

func TestADeadlineThatASuspendHasPassedKillsTheTree(t *testing.T) {
	r := newRig(t, ProcessGroup)
	tree := r.start(r.spec(stubborn))
	r.expect("ready")
	tree.Extend(clocktest.Suspend(t, time.Now().Add(never), -8*time.Hour))
	require.Equal(t, heartbeatStopped, r.exitReason(tree))
}

func TestHeartbeatOutlastsTheFirstDeadline(t *testing.T) {
	r := newRig(t, ProcessGroup)
	spec := r.spec(stubborn)
	spec.Until = time.Now().Add(2 * time.Second)
	tree := r.start(spec)
	tree.Extend(time.Now().AddDate(1000, 0, 0))
	select {
	case <-tree.Exited():
		t.Fatal(tree.ExitReason())
	case <-time.After(time.Until(spec.Until) + maxPause):
	}
	r.requireAlive()
}

func TestFrozenShimBlocksNeitherExtendNorKill(t *testing.T) {
	inEachIsolation(t, func(r *rig) {
		tree := r.start(r.spec(`echo ready; read -r line`))
		r.expect("ready")
		require.NoError(r, tree.shim.cmd.Process.Signal(syscall.SIGSTOP))
		for range 50_000 {
			tree.Extend(time.Now().Add(never))
		}
		r.kill(tree)
	})
}

func TestKilledShimProvesOnlyANamespace(t *testing.T) {
	inEachIsolation(t, func(r *rig) {
		spec := r.spec(stubborn)
		tree := r.start(spec)
		r.expect("ready")
		require.NoError(r, tree.shim.cmd.Process.Kill())
		require.Equal(r, "the shim ended (signal: killed)", r.exitReason(tree))

		if r.isolation == Namespace {
			r.kill(tree)
			return
		}
		require.ErrorIs(r, tree.Kill(r.ctx), ErrUnproven)
		require.ErrorContains(r, tree.Kill(r.ctx), fmt.Sprintf("%s shim ended before them", r.isolation))
		r.requireAlive()
		require.Empty(r, tree.Stderr())
	})
}
