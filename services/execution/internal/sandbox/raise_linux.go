package sandbox

import (
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

const (
	// niceness is by how much the tree gives way to the node, whose heartbeats keep it alive.
	niceness = 10
	// oomScore has a kernel that is out of memory kill one of the tree's processes before the node.
	oomScore = "500"
)

// Raise builds the walls for the programs that the calling thread starts, which must be locked,
// and do nothing else afterwards. For [Namespaces], the process must be in new ones.
func (p Plan) Raise() error {
	// Both only rank the tree, and some hosts allow neither.
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte(oomScore), 0)
	if priority, err := unix.Getpriority(unix.PRIO_PROCESS, 0); err == nil {
		_ = unix.Setpriority(unix.PRIO_PROCESS, 0, 20-priority+niceness) // The kernel counts down from 20.
	}
	if p.Method == "" {
		return nil
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("forbid new privileges: %w", err)
	}
	build := p.restrict
	if p.Method == Namespaces {
		p.capProcesses()
		build = p.mount
	}
	if err := build(); err != nil {
		return err
	}
	// The tree is this thread's equal in all else, and could trace it.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("forbid tracing: %w", err)
	}
	return filter(p.Method == Landlock && landlockVersion() < landlockSockets)
}

// capProcesses has the kernel stop a flood of processes between two looks of the shim. It uses only
// limits that count this tree alone, so a host that has neither is left with the shim.
func (p Plan) capProcesses() {
	const reservedPIDs = 300
	most := uint64(2*p.Processes + reservedPIDs) //nolint:gosec // It is not negative.
	switch {
	case p.Processes == 0:
	case os.Geteuid() != 0 && kernelAtLeast(5, 14): // Since then, each user namespace has its own count.
		_ = unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: most, Max: most})
	case os.Getpid() == 1 && kernelAtLeast(6, 14): // Before then, this was the whole machine's.
		_ = os.WriteFile("/proc/sys/kernel/pid_max", strconv.AppendUint(nil, most, 10), 0)
	}
}

func kernelAtLeast(major, minor int) bool {
	var name unix.Utsname
	var has [2]int
	if unix.Uname(&name) == nil {
		_, _ = fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &has[0], &has[1]) // Else it is 0.0.
	}
	return has[0] > major || has[0] == major && has[1] >= minor
}

// RaiseLoopback brings up that of a new network namespace.
func RaiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return os.NewSyscallError("bring up loopback", unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request))
}
