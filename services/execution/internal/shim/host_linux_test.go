package shim

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

var strong = []Isolation{Subreaper, Namespace}

func TestKillReachesProcessesThatLeftTheSession(t *testing.T) {
	const escape = `setsid sh -c 'echo ready; exec cat <&9'`
	for name, script := range map[string]string{
		"child":       escape + ` & wait`,
		"double fork": `(` + escape + ` &); read -r line`,
		"orphan":      escape + ` &`,
		// The parent outlives SIGTERM, so its child has to be found beneath it.
		"deep": `trap : TERM; (trap : TERM; ` + escape + `; :); :`,
	} {
		t.Run(name, func(t *testing.T) {
			in(t, strong, func(r *rig) {
				tree := r.start(r.spec(script))
				r.expect("ready")
				r.kill(tree)
			})
		})
	}
}

func TestKillBeatsHoppingFromSessionToSession(t *testing.T) {
	in(t, strong, func(r *rig) {
		spec := r.spec(`trap "" TERM; for i in 1 2 3; do sh -c "$HOP"; done; echo ready; stay`)
		spec.Env = append(spec.Env, `HOP=[ -p lifeline ] && setsid sh -c "$HOP" &`)
		spec.KillGrace = 50 * time.Millisecond
		tree := r.start(spec)
		r.expect("ready")
		r.kill(tree)
	})
}

func TestProcessGroupCoversThatGroupOnly(t *testing.T) {
	r := newRig(t, ProcessGroup)
	tree := r.start(r.spec(`setsid sh -c 'echo left >&2; echo ready; exec cat <&9' & wait`))
	r.expect("ready")
	require.NoError(t, tree.Kill(r.ctx))
	r.requireAlive()
	require.Equal(t, "left\n", tree.Stderr())
}

func TestProgramInheritsNothingOfTheShim(t *testing.T) {
	inEachIsolation(t, func(r *rig) {
		// The C library keeps signals 32 and 33 for itself, and its posix_spawn leaves
		// them ignored in whatever make starts. No program can use them.
		r.startNode(`ls /proc/$$/fd; exec sed -nE 's/^(SigIgn:.0{7})[01][08]/\100/; /^Sig(Blk|Ign)/p' /proc/self/status`)
		for _, line := range []string{"0", "1", "2", "9", "SigBlk:\t0000000000000000", "SigIgn:\t0000000000000000"} {
			r.expect(line)
		}
	})
}

func TestProgramKeepsItsUserAndGainsNoCapability(t *testing.T) {
	const script = `id -u; id -g; [ "$(id -u)" = 0 ] || grep -E '^Cap(Inh|Prm|Eff|Amb)' /proc/self/status`
	want, err := exec.CommandContext(t.Context(), "sh", "-c", script).Output()
	require.NoError(t, err)
	inEachIsolation(t, func(r *rig) {
		r.start(r.spec(script))
		require.Equal(r, string(want), r.rest())
	})
}

func TestShimStandsApartFromTheNode(t *testing.T) {
	inEachIsolation(t, func(r *rig) {
		pid := r.start(r.spec("read -r line")).shim.cmd.Process.Pid
		session, err := unix.Getsid(pid)
		require.NoError(r, err)
		require.Equal(r, pid, session)
		for file, want := range map[string][]string{"environ": shimEnv, "cmdline": {processName, string(r.isolation)}} {
			got, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
			require.NoError(r, err)
			require.Equal(r, strings.Join(want, "\x00")+"\x00", string(got))
		}
	})
}

func TestNamespaceHasItsOwnProc(t *testing.T) {
	r := newRig(t, Namespace)
	r.start(r.spec(`cat /proc/1/comm; grep -c shared: /proc/self/mountinfo`))
	require.Equal(t, processName+"\n0\n", r.rest())
}

func TestProveWaitsForProcessOneToBeGone(t *testing.T) {
	r := newRig(t, Namespace)
	spec := r.spec("read -r line")
	r.start(spec)
	boot, err := bootID()
	require.NoError(t, err)
	// The copy has no lock, like the record of a shim that has begun to exit.
	prove := func(ctx context.Context, shim identity) error {
		file, err := os.Create(filepath.Join(r.dir, "copy"))
		require.NoError(t, err)
		defer file.Close()
		require.NoError(t, note(file, facts{Isolation: Namespace, Boot: boot, Shim: &shim}))
		_, err = Prove(ctx, file.Name())
		return err
	}
	shim := r.shimOf(spec.Record)
	require.ErrorIs(t, prove(r.briefly(), shim), context.DeadlineExceeded)
	shim.Start--
	require.NoError(t, prove(r.ctx, shim), "the pid belongs to a later process")
}

func TestBothListersFindAChild(t *testing.T) {
	r := newRig(t, Subreaper)
	pid := r.start(r.spec("read -r line")).shim.cmd.Process.Pid
	require.Equal(t, []int{pid}, scanParents()(os.Getpid()))
	require.Len(t, scanParents()(pid), 1)
	require.Equal(t, scanParents()(pid), listChildren()(pid))
}

// A listed pid may have passed to a stranger by the time it is used.
func TestHoldRefusesAProcessWithAnotherParent(t *testing.T) {
	r := newRig(t, Subreaper)
	pid := r.start(r.spec("stay & echo ready; read -r line")).shim.cmd.Process.Pid
	r.expect("ready")
	shim, ok := hold(pid, nil)
	defer shim.release()
	require.True(t, ok)

	program := scanParents()(pid)[0]
	grandchild, ok := hold(scanParents()(program)[0], &shim)
	defer grandchild.release()
	require.False(t, ok)
}

// Without root, a namespace takes another path through the kernel.
func TestEverythingAsAnUnprivilegedUser(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("the other tests already run unprivileged")
	}
	// By way of /proc the binary runs even from a folder closed to that user. Its fixtures may be out of reach.
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.skip=EarlierRelease")
	cmd.Dir = "/"
	cmd.Env = []string{"PATH=/usr/bin:/bin", "CI=" + os.Getenv("CI"), "GORACE=atexit_sleep_ms=0"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 54321, Gid: 54321}}
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS: TestProveAfterTheNodeCrashed")
}
