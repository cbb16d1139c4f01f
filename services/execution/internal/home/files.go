package home

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/belay-run/belay/services/execution/internal/disk"
)

// enter calls work with the rights of an agent, and the thread's HOME.
func (f Folder) enter(work func(*os.Root) error) error {
	return f.User.Do(func() error {
		root, err := os.OpenRoot(f.Home())
		if errors.Is(err, fs.ErrPermission) && os.Chmod(f.Home(), 0o700) == nil { //nolint:gosec // It is a folder.
			root, err = os.OpenRoot(f.Home())
		}
		if err != nil {
			return err
		}
		defer root.Close()
		return work(root)
	})
}

// opener is [os.OpenFile], or that of an [os.Root].
type opener func(name string, flag int, perm fs.FileMode) (*os.File, error)

// read returns an ordinary file of at most so many bytes. It does not wait for a pipe.
func read(open opener, name string, most int64) ([]byte, fs.FileInfo, error) {
	file, err := open(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > most {
		return nil, nil, fmt.Errorf("%s is no ordinary file of at most %d MiB", name, most>>20)
	}
	content, err := io.ReadAll(io.LimitReader(file, most))
	return content, info, err
}

// absent reports whether err says that nothing is at a path.
func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// makeWay makes the folders above name, in place of whatever else is there.
func makeWay(root *os.Root, name string) error {
	dir := "."
	for part := range strings.SplitSeq(filepath.Join("/", filepath.Dir(name)), "/") {
		dir = filepath.Join(dir, part)
		info, err := root.Lstat(dir)
		switch {
		case err != nil:
			err = root.Mkdir(dir, 0o700)
		case !info.IsDir():
			err = errors.Join(root.Remove(dir), root.Mkdir(dir, 0o700))
		case info.Mode()&0o700 != 0o700:
			err = root.Chmod(dir, 0o700)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// remove leaves nothing at name.
func remove(root *os.Root, name string) error {
	if _, err := root.Lstat(name); absent(err) {
		return nil
	}
	if err := makeWay(root, name); err != nil {
		return err
	}
	return disk.RemoveIn(root, name)
}

// put replaces whatever is at name with a file, in one step for a reader.
func put(root *os.Root, name string, content []byte, mode fs.FileMode) error {
	if err := makeWay(root, name); err != nil {
		return err
	}
	if info, err := root.Lstat(name); err == nil && info.IsDir() {
		if err := disk.RemoveIn(root, name); err != nil {
			return err
		}
	}
	draft := filepath.Join(filepath.Dir(name), ".belay-"+rand.Text())
	err := root.WriteFile(draft, content, mode)
	if err == nil {
		err = root.Rename(draft, name)
	}
	if err != nil {
		_ = root.Remove(draft) // It may never have been made.
	}
	return err
}
