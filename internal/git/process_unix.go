//go:build unix

package git

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
)

// isolate gives git a session of its own. So it has a process group to kill,
// and ssh has no terminal on which to ask for a password.
func isolate(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error {
		err := syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		if errors.Is(err, syscall.ESRCH) {
			return os.ErrProcessDone
		}
		return err
	}
}
