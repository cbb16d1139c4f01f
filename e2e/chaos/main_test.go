//go:build linux

package chaos

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"github.com/belay-run/belay/e2e/internal/harness"
)

// insideVariable is set once the tests have a mount namespace of their own.
const insideVariable = "BELAY_CHAOS_INSIDE"

// errNoMounts says why they have none.
var errNoMounts error

// TestMain runs the tests again in a mount namespace, so that no disk outlives them.
func TestMain(m *testing.M) {
	if os.Getenv(insideVariable) == "" {
		runtime.LockOSThread() // Pdeathsig comes when the thread ends.
		for _, namespace := range []syscall.SysProcAttr{{}, {
			Cloneflags:  syscall.CLONE_NEWUSER,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		}} {
			namespace.Unshareflags, namespace.Pdeathsig = syscall.CLONE_NEWNS, syscall.SIGKILL
			cmd := exec.CommandContext(context.Background(), "/proc/self/exe", os.Args[1:]...)
			cmd.Env, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = append(os.Environ(), insideVariable+"=1"), os.Stdout, os.Stderr, &namespace
			if err := cmd.Start(); err != nil {
				errNoMounts = fmt.Errorf("small disks take root or unprivileged user namespaces: %w", err)
			} else if cmd.Wait() != nil {
				os.Exit(1)
			} else {
				os.Exit(0)
			}
		}
	}
	os.Exit(harness.Main(m.Run))
}
