package sandbox

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// devices are those that any program may use.
var devices = []string{"null", "zero", "full", "random", "urandom", "tty"}

var deviceLinks = map[string]string{
	"/dev/fd": "/proc/self/fd", "/dev/stdin": "/proc/self/fd/0", "/dev/stdout": "/proc/self/fd/1",
	"/dev/stderr": "/proc/self/fd/2", "/dev/ptmx": "pts/ptmx",
}

const (
	plain    = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	readOnly = plain | unix.MOUNT_ATTR_RDONLY
)

// A piece is a mount that is in hand, and has yet to be put at its path. Without a descriptor, it
// is a cover for what is there.
type piece struct {
	fd int
	to string
}

const noFD = -1

// mount is Raise for [Namespaces]. It takes all the pieces in hand, lets go of the host's files, and only
// then puts the pieces together. So a link that an agent has left in its HOME cannot lead it outside.
func (p Plan) mount() error {
	defer unix.Umask(unix.Umask(0o022)) // The program may be another user, who must be able to pass.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("detach mounts from the host: %w", err)
	}
	covers := new(covers)
	pieces, links, err := p.gather(covers)
	if err != nil {
		return err
	}
	// A user namespace may mount a /proc only while it has another in sight.
	proc, err := newFS("proc", plain|unix.MOUNT_ATTR_NOEXEC)
	if err != nil {
		return err
	}
	root, err := enterEmptyRoot()
	if err != nil {
		return fmt.Errorf("change the root folder: %w", err)
	}
	for _, path := range p.Hide {
		pieces = append(pieces, piece{noFD, path})
	}
	// Parents come first, and of equals the one that was listed first.
	slices.SortStableFunc(pieces, func(a, b piece) int { return strings.Count(a.to, "/") - strings.Count(b.to, "/") })
	err = errors.Join(os.Mkdir("/dev", 0o755), os.Mkdir("/proc", 0o755)) //nolint:gosec // As on any machine.
	for path, target := range links {
		err = errors.Join(err, os.Symlink(target, path))
	}
	for _, piece := range pieces {
		if piece.fd == noFD {
			err = cmp.Or(err, covers.add(piece.to))
		} else {
			err = cmp.Or(err, attach(piece.fd, piece.to))
		}
	}
	err = cmp.Or(err, setFlags(root, 0, readOnly), covers.finish(p.Hide), attach(proc, "/proc"), sealProc())
	if err == nil {
		covers.keepUp(p.Hide)
	}
	return err
}

// gather returns the pieces, and the links that the root folder needs.
func (p Plan) gather(covers *covers) (pieces []piece, links map[string]string, err error) {
	links = map[string]string{}
	for path, target := range deviceLinks {
		links[path] = target
	}
	add := func(to string, fd int, failure error) {
		if failure == nil {
			pieces = append(pieces, piece{fd, to})
		} else if !errors.Is(failure, fs.ErrNotExist) && !errors.Is(failure, fs.ErrPermission) || to == "/usr" {
			err = cmp.Or(err, fmt.Errorf("take %s into the sandbox: %w", to, failure))
		}
	}
	for _, name := range devices {
		fd, err := clone("/dev/"+name, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_RDONLY)
		add("/dev/"+name, fd, err)
	}
	fd, failure := newFS("devpts", unix.MOUNT_ATTR_NOSUID, "ptmxmode=0666", "mode=0620")
	add("/dev/pts", fd, failure)
	// Its files take memory that no process answers for. A size of 0 is no limit.
	fd, failure = newFS("tmpfs", plain, "mode=1777", fmt.Sprint("size=", p.Memory/4))
	add("/dev/shm", fd, failure)

	for _, m := range p.Mounts {
		if target, err := os.Readlink(m.From); err == nil && filepath.Dir(m.To) == "/" && strings.Contains(target, "usr/") {
			links[m.To] = target // Such as /bin. Programs find their libraries from where they really are.
			continue
		}
		fd, err := p.take(m)
		if m.Access == Read && m.From == "" && err == nil {
			err = covers.sealLater(fd)
		}
		add(m.To, fd, err)
	}
	return pieces, links, err
}

func (p Plan) take(m Mount) (fd int, err error) {
	if m.Access == Write {
		return clone(m.From, plain)
	}
	if m.Access == Read && m.From == "" {
		return newFS("tmpfs", plain, "mode=755")
	}
	if m.Access == Read {
		return clone(m.From, readOnly)
	}
	layer := filepath.Join(p.Layers, fmt.Sprintf("%.8x", sha256.Sum256([]byte(m.To))))
	fd, err = overlay(m.From, layer)
	switch {
	case err == nil:
		return fd, nil
	case m.Access == Toolchain:
		return clone(m.From, readOnly)
	}
	own := filepath.Join(layer, "own")
	if err := mkdirLike(own, p.Home); err != nil {
		return noFD, err
	}
	return clone(own, plain)
}

// overlay returns a folder whose changes go to layer.
func overlay(from, layer string) (int, error) {
	upper, work := filepath.Join(layer, "upper"), filepath.Join(layer, "work")
	// A volatile overlay refuses the work folder of an earlier one.
	if err := cmp.Or(mkdirLike(upper, from), os.RemoveAll(work), os.Mkdir(work, 0o700)); err != nil {
		return noFD, err
	}
	// Any other would sync the whole disk when the tree ends, and so hold up each Stop.
	options := []string{"volatile", "userxattr"}
	for name, path := range map[string]string{"lowerdir": from, "upperdir": upper, "workdir": work} {
		dir, err := os.OpenFile(path, unix.O_PATH|unix.O_DIRECTORY, 0)
		if err != nil {
			return noFD, err
		}
		defer dir.Close()
		options = append(options, fmt.Sprintf("%s=/proc/self/fd/%d", name, dir.Fd())) // A path might have a comma.
	}
	return newFS("overlay", plain, options...)
}

// mkdirLike makes a folder with the mode of another, and with its owner if the shim is root.
func mkdirLike(path, model string) error {
	info, err := os.Stat(model)
	if err != nil {
		return err
	}
	if err := cmp.Or(os.MkdirAll(path, 0o700), os.Chmod(path, info.Mode().Perm())); err != nil || os.Geteuid() != 0 {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	return os.Chown(path, int(owner.Uid), int(owner.Gid))
}

// clone returns a mount of the file or folder at path, and of all that is mounted under it.
func clone(path string, flags uint64) (int, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return noFD, err
	}
	return fd, setFlags(fd, unix.AT_RECURSIVE, flags)
}

func setFlags(mount int, how uint, flags uint64) error {
	err := unix.MountSetattr(mount, "", unix.AT_EMPTY_PATH|how, &unix.MountAttr{Attr_set: flags})
	return os.NewSyscallError("mount_setattr", err)
}

// newFS returns a mount of a new file system.
func newFS(kind string, flags int, options ...string) (fd int, err error) {
	config, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return noFD, fmt.Errorf("mount a %s: %w", kind, err)
	}
	defer unix.Close(config)
	for _, option := range options {
		if name, value, ok := strings.Cut(option, "="); ok {
			err = cmp.Or(err, unix.FsconfigSetString(config, name, value))
		} else {
			err = cmp.Or(err, unix.FsconfigSetFlag(config, name))
		}
	}
	if err = cmp.Or(err, unix.FsconfigCreate(config)); err == nil {
		fd, err = unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, flags)
	}
	if err != nil {
		return noFD, fmt.Errorf("mount a %s: %w", kind, err)
	}
	return fd, nil
}

// enterEmptyRoot leaves the namespace with no mount of the host's.
func enterEmptyRoot() (root int, err error) {
	if root, err = newFS("tmpfs", plain, "mode=755"); err != nil {
		return noFD, err
	}
	if err := cmp.Or(move(root, "/proc"), unix.Fchdir(root)); err != nil {
		return noFD, err
	}
	// The old root comes to lie on top of the new one.
	if err := unix.PivotRoot(".", "."); err != nil {
		return noFD, err
	}
	return root, cmp.Or(unix.Unmount(".", unix.MNT_DETACH), unix.Chdir("/"))
}

func move(mount int, to string) error {
	return unix.MoveMount(mount, "", unix.AT_FDCWD, to, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS)
}

// attach puts a mount at a path, and lets go of it.
func attach(mount int, to string) error {
	defer unix.Close(mount)
	var info unix.Stat_t
	err := unix.Fstat(mount, &info)
	if err == nil {
		err = makeMountPoint(to, info.Mode&unix.S_IFMT == unix.S_IFDIR)
	}
	if err == nil {
		err = move(mount, to)
	}
	if err != nil {
		return fmt.Errorf("put %s in the sandbox: %w", to, err)
	}
	return nil
}

// makeMountPoint gives what it makes to the owner of the folder above, which may be the agent's HOME.
func makeMountPoint(path string, isDir bool) error {
	if info, err := os.Stat(path); err == nil && info.IsDir() == isDir {
		return nil
	}
	parent := filepath.Dir(path)
	var above unix.Stat_t
	if err := cmp.Or(makeMountPoint(parent, true), unix.Stat(parent, &above)); err != nil {
		return err
	}
	// The agent has put something else there, and must not keep itself from starting again.
	_ = os.Rename(path, path+".displaced")
	var err error
	if isDir {
		err = unix.Mkdir(path, 0o755)
	} else {
		err = unix.Mknod(path, unix.S_IFREG|0o644, 0)
	}
	if err == nil && os.Geteuid() == 0 {
		err = unix.Lchown(path, int(above.Uid), int(above.Gid))
	}
	if errors.Is(err, fs.ErrExist) { // The thread's other tree was quicker.
		return nil
	}
	return err
}

// sealProc makes the kernel's settings read-only. Root needs no capability to change them.
func sealProc() error {
	if os.Geteuid() != 0 {
		return nil
	}
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		info, gone := entry.Info()
		isProcess := entry.Name()[0] <= '9' || entry.Type() == fs.ModeSymlink
		if gone != nil || isProcess || !info.IsDir() && info.Mode()&0o222 == 0 {
			continue
		}
		path := "/proc/" + entry.Name()
		fd, failure := clone(path, readOnly)
		if failure == nil {
			failure = attach(fd, path)
		}
		err = cmp.Or(err, failure)
	}
	return err
}
