package harness

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/belay-run/belay/e2e/internal/daemon"
)

// diesWithTest covers a test binary that times out, and runs no clean-up.
func diesWithTest() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }

func scratch() string { return daemon.Scratch() }

// awaitStopped returns when every thread of a child has stopped. Until then, the
// ones that did not get the signal go on working.
func awaitStopped(pid int) error {
	for {
		err := unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil)
		if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// marked returns the command lines of the processes whose environment has mark.
func marked(mark string) (commands []string) {
	dirs, _ := filepath.Glob("/proc/[0-9]*") // Only a bad pattern is an error.
	for _, dir := range dirs {
		if env, err := os.ReadFile(dir + "/environ"); err == nil && bytes.Contains(env, []byte(mark)) {
			command, _ := os.ReadFile(dir + "/cmdline") // It may have ended since.
			commands = append(commands, string(bytes.ReplaceAll(command, []byte{0}, []byte{' '})))
		}
	}
	return commands
}

// ResidentMebibytes is the memory that the service's process has in RAM.
func (s *Service) ResidentMebibytes() float64 {
	s.tb.Helper()
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", s.PID()))
	require.NoError(s.tb, err)
	pages, err := strconv.Atoi(strings.Fields(string(statm))[1])
	require.NoError(s.tb, err)
	return float64(pages*os.Getpagesize()) / (1 << 20)
}
