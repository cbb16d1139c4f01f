package shim

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/belay-run/belay/services/execution/internal/sandbox"
)

const (
	systemClock   = unix.CLOCK_BOOTTIME
	descriptorDir = "/proc/self/fd"
)

// Executable names the running binary, even if its file has been replaced.
func Executable() (string, error) {
	const self = "/proc/self/exe"
	_, err := os.Stat(self)
	return self, err
}

func bootID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
}

func remedy(isolation Isolation) string {
	if isolation == Namespace {
		return "give the node CAP_SYS_ADMIN and CAP_SETPCAP as root, " +
			"or allow unprivileged user namespaces, or set isolation to subreaper or auto"
	}
	return "check the node's process limits and its /proc, or set isolation to auto"
}

func shimAttr(isolation Isolation, walled bool) *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{Setsid: true}
	if isolation != Namespace {
		return attr
	}
	attr.Cloneflags = unix.CLONE_NEWPID | unix.CLONE_NEWNS
	if walled {
		attr.Cloneflags |= unix.CLONE_NEWNET | unix.CLONE_NEWIPC
	}
	if uid, gid := os.Geteuid(), os.Getegid(); uid != 0 {
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		// Only ambient capabilities survive exec. These are for mounts, for the loopback, for
		// an overlay's own folders, and for telling a process why it is ended.
		attr.AmbientCaps = []uintptr{
			unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_SYS_PTRACE,
		}
	}
	return attr
}

// programAttr has the program die with the shim. That proves nothing about its
// descendants, but leaves no agent at work unsupervised. Pdeathsig follows the
// starting thread, which Main keeps for life.
func programAttr() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// prepareThread readies the calling thread to start the program.
func prepareThread(spec Spec) error {
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{}, nil); err != nil {
		return fmt.Errorf("unblock signals: %w", err)
	}
	if spec.Isolation != Namespace && spec.Walls == nil {
		return nil
	}
	err := withholdCapabilities()
	if spec.Isolation != Namespace && errors.Is(err, unix.EPERM) {
		return nil // A container that denies root this has taken the others too.
	}
	return os.NewSyscallError("drop capabilities", err)
}

// isolate prepares the shim to hold a tree.
func isolate(isolation Isolation, walled bool) error {
	// Without this, top would call the shim "exe".
	_ = os.WriteFile("/proc/self/comm", []byte(processName), 0)
	if walled {
		if err := sandbox.RaiseLoopback(); err != nil {
			return err
		}
	}
	switch isolation {
	case Namespace:
		return enterNamespace()
	case Subreaper:
		if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
			return errors.New("/proc belongs to another PID namespace")
		}
		return os.NewSyscallError("become a subreaper", adoptOrphans())
	default:
		// A zombie counts as a member of its group, and a container's process 1
		// may never reap it. The proof holds without this, so it may fail.
		_ = adoptOrphans()
		return nil
	}
}

func adoptOrphans() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

func enterNamespace() error {
	if os.Getpid() != 1 {
		return errors.New("the shim is not process 1")
	}
	// The host's mounts still arrive, and none made here go back.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("detach mounts from the host: %w", err)
	}
	const noRights = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	if err := unix.Mount("proc", "/proc", "proc", noRights, ""); err != nil {
		return os.NewSyscallError("mount /proc", err)
	}
	// This thread starts no program, but a host that refuses this must be found out by a probe.
	return os.NewSyscallError("drop capabilities", withholdCapabilities())
}

// rootKeeps are the capabilities that let root own files and install packages. Most
// others lead round a mount: by unmounting, tracing the shim, opening a file by its
// handle, making a device, or listening to the node's connections.
const rootKeeps = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID |
	1<<unix.CAP_KILL | 1<<unix.CAP_SETGID | 1<<unix.CAP_SETUID | 1<<unix.CAP_SETPCAP | 1<<unix.CAP_SETFCAP |
	1<<unix.CAP_NET_BIND_SERVICE | 1<<unix.CAP_SYS_CHROOT | 1<<unix.CAP_AUDIT_WRITE

// withholdCapabilities limits what the calling thread's programs get, for good. The
// shim keeps its own: the kernel lets no process trace one that has more than itself,
// or look at its memory, descriptors or root.
func withholdCapabilities() error {
	if os.Geteuid() == 0 {
		for capability := range uintptr(64) {
			if uint64(rootKeeps)>>capability&1 == 1 {
				continue
			}
			// EINVAL is for one that this kernel does not have.
			if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); err != nil && !errors.Is(err, unix.EINVAL) {
				return err
			}
		}
	}
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	// Emptying this set empties the ambient one too.
	sets[0].Inheritable, sets[1].Inheritable = 0, 0
	return unix.Capset(&header, &sets[0])
}
