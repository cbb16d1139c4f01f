package shim

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// rootKeeps are the capabilities that let root own files and install packages. Most
// others lead round a mount: by unmounting, tracing the shim, opening a file by its
// handle, making a device, or listening to the node's connections.
const rootKeeps = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID | 1<<unix.CAP_KILL |
	1<<unix.CAP_SETGID | 1<<unix.CAP_SETUID | 1<<unix.CAP_SETPCAP | 1<<unix.CAP_SETFCAP |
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
