package shim

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// noRights mounts a file system that has no programs, devices or setuid files.
	noRights = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	// recheckEvery bounds how long a hidden path that appears later stays in sight.
	recheckEvery = time.Second
)

// viewMounts are the mounts that carry out a [View].
type viewMounts struct {
	View
	// covers are the roots of the empty file systems that lie over folders.
	covers []*os.File
}

// apply changes the shim's own mount namespace, which the program inherits.
func (v View) apply() error {
	if len(v.Hide) == 0 {
		return nil
	}
	// What is kept must be in hand before its path is covered.
	var kept []*os.File
	defer func() { closeAll(kept...) }()
	for _, path := range slices.Concat(v.Keep, v.Show) {
		file, err := os.OpenFile(path, unix.O_PATH, 0)
		if err == nil {
			kept = append(kept, file)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	hidden := existing(v.Hide)
	if err := pin(hidden); err != nil {
		return err
	}
	m := &viewMounts{View: v}
	// The deepest come first, so that a kept folder brings the covers within it along.
	for _, path := range slices.Backward(append(hidden, disks()...)) {
		if err := m.cover(path); err != nil {
			return fmt.Errorf("hide %s: %w", path, err)
		}
	}
	for _, file := range kept {
		if err := m.restore(file); err != nil {
			return fmt.Errorf("keep %s in sight: %w", file.Name(), err)
		}
	}
	if err := seal(m.covers); err != nil {
		return err
	}
	mounts, err := unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		go m.coverAgain(mounts)
	}
	return os.NewSyscallError("watch the mounts", err)
}

// existing returns where the paths lead, parents first. What the shim cannot reach,
// the program cannot either.
func existing(paths []string) (found []string) {
	for _, path := range paths {
		if target, err := filepath.EvalSymlinks(path); err == nil {
			found = append(found, target)
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// disks are the devices from which root could read any file.
func disks() (paths []string) {
	if os.Geteuid() != 0 {
		return nil
	}
	_ = filepath.WalkDir("/dev", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case path == "/dev/shm" || path == "/dev/pts":
			return fs.SkipDir
		case err == nil && entry.Type() == fs.ModeDevice:
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}

func (v *viewMounts) cover(path string) error {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !info.IsDir():
		return unix.Mount(os.DevNull, path, "", unix.MS_BIND, "")
	}
	if err := unix.Mount("hidden", path, "tmpfs", noRights, "mode=755"); err != nil {
		return err
	}
	root, err := os.OpenFile(path, unix.O_PATH, 0)
	if err == nil {
		v.covers = append(v.covers, root)
	}
	return err
}

// restore puts a kept file or folder back at its path, if a cover has taken it away.
func (v *viewMounts) restore(kept *os.File) error {
	path := kept.Name()
	info, err := kept.Stat()
	if err != nil {
		return err
	}
	if seen, err := os.Stat(path); err == nil && os.SameFile(seen, info) {
		return nil
	}
	if err := makeMountPoint(path, info.IsDir()); err != nil {
		return err
	}
	err = unix.Mount(pathOf(kept), path, "", unix.MS_BIND|unix.MS_REC, "")
	if err != nil || !slices.Contains(v.Show, path) {
		return err
	}
	return makeReadOnly(path)
}

func makeMountPoint(path string, isDir bool) error {
	// The program may be another user, who must be able to pass.
	defer unix.Umask(unix.Umask(0))
	const mode = 0o755
	if isDir {
		return os.MkdirAll(path, mode)
	}
	if err := os.MkdirAll(filepath.Dir(path), mode); err != nil {
		return err
	}
	return unix.Mknod(path, unix.S_IFREG, 0)
}

func seal(covers []*os.File) error {
	for _, root := range covers {
		if err := makeReadOnly(pathOf(root)); err != nil {
			return fmt.Errorf("seal %s: %w", root.Name(), err)
		}
	}
	return nil
}

// makeReadOnly repeats the mount's other limits, which a user namespace may not lift.
func makeReadOnly(path string) error {
	var st unix.Statfs_t
	if err := unix.Statfs(path, &st); err != nil {
		return err
	}
	return unix.Mount("", path, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|uintptr(st.Flags&noRights), "")
}

func pathOf(file *os.File) string { return fmt.Sprint(descriptorDir, "/", file.Fd()) }

// pin keeps the program from renaming the folders above what is hidden, and so from
// putting a configuration of its own in its place. The kernel renames no folder that
// is a mount point anywhere in the namespace. These mounts lie beneath /proc, as in
// their true places they would keep files from moving between folders.
func pin(hidden []string) error {
	if err := unix.Mount("pins", "/proc", "tmpfs", noRights, ""); err != nil {
		return fmt.Errorf("mount a tmpfs: %w", err)
	}
	pinned := map[string]bool{"/": true}
	for _, path := range hidden {
		for dir := filepath.Dir(path); !pinned[dir]; dir = filepath.Dir(dir) {
			pinned[dir] = true
			if unix.Access(filepath.Dir(dir), unix.W_OK) != nil {
				continue
			}
			if err := pinAt("/proc/"+strconv.Itoa(len(pinned)), dir); err != nil {
				return fmt.Errorf("hold %s in place: %w", dir, err)
			}
		}
	}
	return mountProc()
}

func pinAt(spot, dir string) error {
	if err := os.Mkdir(spot, 0o700); err != nil {
		return err
	}
	err := unix.Mount(dir, spot, "", unix.MS_BIND, "")
	if errors.Is(err, unix.EINVAL) { // A user namespace may not part a folder from the mounts in it.
		err = unix.Mount(dir, spot, "", unix.MS_BIND|unix.MS_REC, "")
	}
	if err != nil {
		return err
	}
	return unix.Mount("/proc", spot, "", unix.MS_BIND, "")
}

// coverAgain covers a path again when it is replaced from outside, for the kernel then
// drops the mount that was on it. It lasts as long as the shim.
func (v *viewMounts) coverAgain(mounts int) {
	changed := []unix.PollFd{{Fd: int32(mounts), Events: unix.POLLPRI}} //nolint:gosec // A descriptor fits.
	for {
		for _, path := range existing(v.Hide) {
			if !v.covered(path) && !v.keepsWithin(path) {
				before := len(v.covers)
				_ = errors.Join(v.cover(path), seal(v.covers[before:])) // The next round tries again.
			}
		}
		_, _ = unix.Poll(changed, int(recheckEvery.Milliseconds()))
	}
}

func (v *viewMounts) covered(path string) bool {
	var seen, cover unix.Stat_t
	if unix.Stat(path, &seen) != nil || seen.Mode&unix.S_IFMT == unix.S_IFCHR {
		return true
	}
	return slices.ContainsFunc(v.covers, func(root *os.File) bool {
		return unix.Fstat(int(root.Fd()), &cover) == nil && cover.Dev == seen.Dev
	})
}

func (v *viewMounts) keepsWithin(dir string) bool {
	return slices.ContainsFunc(v.Keep, func(path string) bool { return strings.HasPrefix(path+"/", dir+"/") })
}
