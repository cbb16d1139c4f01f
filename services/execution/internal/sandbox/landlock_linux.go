package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The versions of Landlock that first guard truncating a file, signals, and connecting to a socket by its path.
const (
	landlockFiles   = 3
	landlockSignals = 6
	landlockSockets = 9
)

const (
	mayList = unix.LANDLOCK_ACCESS_FS_READ_DIR
	mayRead = mayList | unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_EXECUTE
	// mayConnect is to a socket.
	mayConnect = unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
	// mayAll are the rights of landlockFiles, and mayWrite all but to make a device.
	mayAll   = unix.LANDLOCK_ACCESS_FS_TRUNCATE<<1 - 1
	mayWrite = mayAll&^(unix.LANDLOCK_ACCESS_FS_MAKE_CHAR|unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK) | mayConnect
	// ofFiles are the rights that a rule may give for what is no folder.
	ofFiles = mayRead&^mayList | unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_TRUNCATE | mayConnect
)

func landlockVersion() int {
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return 0
	}
	return int(version)
}

// A ruleset is Landlock's, in the making. The libraries for it restrict a whole process, and the
// shim's other threads must stay free.
type ruleset struct {
	fd      uintptr
	handled uint64
	hide    []string
}

// restrict is Raise for [Landlock].
func (p Plan) restrict() error {
	version, attr := landlockVersion(), unix.LandlockRulesetAttr{Handled_access_fs: mayAll}
	if version < landlockFiles {
		return errors.New("the kernel lacks Landlock, or is older than Linux 6.2")
	}
	if version >= landlockSignals {
		attr.Scoped = unix.LANDLOCK_SCOPE_SIGNAL | unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET
	}
	if version >= landlockSockets {
		attr.Handled_access_fs |= mayConnect
	}
	//nolint:gosec // The kernel reads it.
	fd, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return fmt.Errorf("make Landlock's rules: %w", errno)
	}
	defer unix.Close(int(fd))
	r := ruleset{fd: fd, handled: attr.Handled_access_fs, hide: p.Hide}

	err := errors.Join(r.allow("/proc", mayRead), r.allow("/proc/self/exe", mayRead))
	// Terminals stay closed, as a rule for new ones would cover those in which people type.
	for _, name := range append([]string{"shm"}, devices...) {
		err = errors.Join(err, r.allow("/dev/"+name, mayWrite))
	}
	for _, m := range p.Mounts {
		if m.Access == Write {
			err = errors.Join(err, r.allow(m.From, mayWrite))
		} else if path, missing := filepath.EvalSymlinks(m.From); missing == nil && m.From != "" {
			err = errors.Join(err, r.allowReading(path))
		}
	}
	if err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, fd, 0, 0); errno != 0 {
		return fmt.Errorf("apply Landlock's rules: %w", errno)
	}
	return nil
}

// allowReading goes round what is hidden, as a rule for a folder covers all in it.
func (r ruleset) allowReading(path string) error {
	switch {
	case slices.Contains(r.hide, path):
		return nil
	case !slices.ContainsFunc(r.hide, func(hidden string) bool { return Within(path, hidden) }):
		return r.allow(path, mayRead)
	}
	entries, _ := os.ReadDir(path) // What cannot be listed stays closed.
	err := r.allow(path, mayList)
	for _, entry := range entries {
		if entry.Type() != os.ModeSymlink {
			err = errors.Join(err, r.allowReading(filepath.Join(path, entry.Name())))
		}
	}
	return err
}

func (r ruleset) allow(path string, rights uint64) error {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil // What the shim cannot reach, the tree cannot either.
	}
	defer unix.Close(fd)
	var info unix.Stat_t
	if err := unix.Fstat(fd, &info); err != nil {
		return err
	}
	if info.Mode&unix.S_IFMT != unix.S_IFDIR {
		rights = (rights | mayConnect) & ofFiles // A socket that is given by its own name is meant to be used.
	}
	//nolint:gosec // A descriptor fits.
	rule := unix.LandlockPathBeneathAttr{Allowed_access: rights & r.handled, Parent_fd: int32(fd)}
	_, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, r.fd, unix.LANDLOCK_RULE_PATH_BENEATH,
		uintptr(unsafe.Pointer(&rule)), 0, 0, 0) //nolint:gosec // The kernel reads it.
	if errno != 0 {
		return fmt.Errorf("allow %s: %w", path, errno)
	}
	return nil
}
