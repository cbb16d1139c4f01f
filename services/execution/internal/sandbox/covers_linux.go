package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// recheckEvery bounds how long a hidden path that appears later stays in sight.
const recheckEvery = time.Second

// covers are the mounts that lie over hidden paths. A folder's is an empty one. A file's is a device
// on a mount that allows none, which not even root can open, and which git takes for no file.
type covers struct {
	// devices are those of the folders' covers, and unsealed the covers that can still take mount points.
	devices  []uint64
	unsealed []int
}

func (c *covers) add(path string) error {
	var info unix.Stat_t
	if unix.Stat(path, &info) != nil || info.Mode&unix.S_IFMT == unix.S_IFCHR || slices.Contains(c.devices, info.Dev) {
		return nil //nolint:nilerr // It is out of reach, or covered.
	}
	if info.Mode&unix.S_IFMT != unix.S_IFDIR {
		fd, err := clone(os.DevNull, readOnly)
		if err != nil {
			return fmt.Errorf("hide %s: %w", path, err)
		}
		return attach(fd, path)
	}
	fd, err := newFS("tmpfs", plain, "mode=755")
	if err == nil {
		err = cmp.Or(move(fd, path), unix.Fstat(fd, &info))
		c.devices, c.unsealed = append(c.devices, info.Dev), append(c.unsealed, fd)
	}
	if err != nil {
		return fmt.Errorf("hide %s: %w", path, err)
	}
	return nil
}

// sealLater has finish make another empty folder read-only, once it has its mount points.
func (c *covers) sealLater(mount int) error {
	fd, err := unix.FcntlInt(uintptr(mount), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		c.unsealed = append(c.unsealed, fd)
	}
	return err
}

func (c *covers) seal() (err error) {
	for _, fd := range c.unsealed {
		err = errors.Join(err, setFlags(fd, 0, readOnly), unix.Close(fd))
	}
	c.unsealed = nil
	return err
}

// finish seals the covers, and keeps the program from renaming the folders above them. It could
// otherwise put a configuration of its own in a hidden one's place, or find a hidden file under a new
// name at its next start. The kernel renames no folder that is a mount point anywhere in the namespace.
// These mounts come to lie beneath /proc, as in their true places they would keep files from moving
// between folders.
func (c *covers) finish(hidden []string) error {
	if err := c.seal(); err != nil {
		return err
	}
	var pinned []string
	for _, path := range hidden {
		for dir := filepath.Dir(path); dir != "/" && !slices.Contains(pinned, dir); dir = filepath.Dir(dir) {
			if unix.Access(filepath.Dir(dir), unix.W_OK) == nil {
				pinned = append(pinned, dir)
			}
		}
	}
	if len(pinned) == 0 {
		return nil
	}
	if err := unix.Mount("pins", "/proc", "tmpfs", 0, ""); err != nil {
		return fmt.Errorf("mount a tmpfs: %w", err)
	}
	for i, dir := range pinned {
		if err := pin("/proc/"+strconv.Itoa(i), dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("hold %s in place: %w", dir, err)
		}
	}
	return nil
}

func pin(spot, dir string) error {
	if err := cmp.Or(os.Mkdir(spot, 0o700), unix.Mount(dir, spot, "", unix.MS_BIND|unix.MS_REC, "")); err != nil {
		return err
	}
	return unix.Mount("/proc", spot, "", unix.MS_BIND, "")
}

// keepUp covers a path again when it is replaced from outside, for the kernel then drops the mount
// that was on it. It goes on for as long as the shim.
func (c *covers) keepUp(hidden []string) {
	mounts, err := unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil || len(hidden) == 0 {
		return
	}
	go func() {
		changed := []unix.PollFd{{Fd: int32(mounts), Events: unix.POLLPRI}} //nolint:gosec // A descriptor fits.
		for {
			_, _ = unix.Poll(changed, int(recheckEvery.Milliseconds()))
			for _, path := range hidden {
				_ = errors.Join(c.add(path), c.seal()) // The next round tries again.
			}
		}
	}()
}
