// Package gitdir finds git repositories, and works on their files, without running git.
package gitdir

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"github.com/belay-run/belay/services/execution/internal/disk"
)

// Repository is one that others write to. It is found without git, which would
// read its settings.
type Repository struct {
	// Own has HEAD and the index, and Common the objects. They differ in a linked work tree.
	Own, Common string
}

// Read takes a git folder, or a file that points to one.
func Read(path string) (Repository, bool) {
	own, err := filepath.EvalSymlinks(Target(path))
	if err != nil || ReadSmall(filepath.Join(own, "HEAD")) == "" {
		return Repository{}, false
	}
	common, err := filepath.EvalSymlinks(follow(own, ReadSmall(filepath.Join(own, "commondir"))))
	if err != nil {
		return Repository{}, false
	}
	_, err = os.Stat(filepath.Join(common, "objects"))
	return Repository{own, common}, err == nil
}

// Target returns the folder that a file such as a submodule's .git points to, or else path.
func Target(path string) string {
	if target, ok := strings.CutPrefix(ReadSmall(path), "gitdir: "); ok {
		return follow(filepath.Dir(path), target)
	}
	return path
}

func follow(from, pointer string) string {
	pointer = strings.TrimRight(pointer, "\r\n")
	if filepath.IsAbs(pointer) {
		return pointer
	}
	return from + "/" + pointer
}

// Enclosing finds the nearest repository whose work tree, top, has dir in it.
func Enclosing(dir string) (repo Repository, top string, found bool) {
	for top = dir; ; top = filepath.Dir(top) {
		repo, found = Read(filepath.Join(top, ".git"))
		if found || top == filepath.Dir(top) {
			return repo, top, found
		}
	}
}

// ReadSmall returns nothing for what is not a readable file, such as a FIFO that
// would never end.
func ReadSmall(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	content, _ := io.ReadAll(io.LimitReader(file, 1<<20)) // Git too makes do with what it can read.
	return string(content)
}

// objectFile matches the files, in a folder of objects, that hold or describe objects.
var objectFile = regexp.MustCompile(`^([0-9a-f]{2}/([0-9a-f]{38}|[0-9a-f]{62})|` +
	`pack/[^/.][^/]*\.(pack|idx|promisor))$`)

// Pin makes hard links in the objects folder to, for the objects in the folder from,
// so that they outlast a git gc of their repository. It fails if any is left without
// a link, as all are on another file system.
func Pin(ctx context.Context, from, to string) error { return give(ctx, from, to, os.Link) }

// Copy is [Pin] for a folder whose owner must not be able to change what from has. A file
// system that can will still share the blocks.
func Copy(ctx context.Context, from, to string) error {
	return give(ctx, from, to, func(from, to string) error {
		err := copyFile(from, func() (*os.File, error) { return os.OpenFile(to, newFile, 0o400) })
		if err != nil && !errors.Is(err, fs.ErrExist) {
			_ = os.Remove(to) // Half of an object would pass for all of it.
		}
		return err
	})
}

const newFile = os.O_WRONLY | os.O_CREATE | os.O_EXCL

func copyFile(from string, create func() (*os.File, error)) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	file, err := create()
	if err != nil {
		return err
	}
	_, err = io.Copy(file, source)
	return errors.Join(err, file.Close())
}

// Unlink puts copies in place of the hard links to from's objects that the folder named objects has. It
// stays within dir, which others write to.
func Unlink(ctx context.Context, from, dir, objects string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return eachObject(ctx, from, func(path, rel string, entry fs.DirEntry) error {
		shared, err := entry.Info()
		if err != nil || entry.IsDir() || shared.Sys().(*syscall.Stat_t).Nlink < 2 {
			return err
		}
		name, draft := filepath.Join(objects, rel), filepath.Join(objects, "tmp_copy")
		if own, _ := root.Lstat(name); own == nil || !os.SameFile(own, shared) {
			return nil
		}
		_ = root.Remove(draft) // If one stays, it cannot be made.
		if err := copyFile(path, func() (*os.File, error) { return root.OpenFile(draft, newFile, 0o400) }); err != nil {
			return errors.Join(err, root.Remove(draft))
		}
		return root.Rename(draft, name)
	})
}

func give(ctx context.Context, from, to string, place func(from, to string) error) error {
	return eachObject(ctx, from, func(path, rel string, entry fs.DirEntry) error {
		if entry.IsDir() {
			return os.MkdirAll(filepath.Join(to, rel), 0o700)
		}
		// The name of such a file says what is in it, so one that exists will do.
		if err := place(path, filepath.Join(to, rel)); !errors.Is(err, fs.ErrExist) {
			return err
		}
		return nil
	})
}

// eachObject visits the files that hold or describe objects, each after its folder.
func eachObject(ctx context.Context, from string, visit func(path, rel string, entry fs.DirEntry) error) error {
	from = disk.Resolved(from)
	return filepath.WalkDir(from, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || ctx.Err() != nil {
			return errors.Join(err, context.Cause(ctx))
		}
		rel, _ := disk.Within(from, path)
		switch {
		case rel == "info":
			return filepath.SkipDir
		case !entry.IsDir() && !objectFile.MatchString(rel):
			return nil
		}
		return visit(path, rel, entry)
	})
}

// Sweep removes the locks and half-written objects of a git that failed or was killed.
func Sweep(dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		halfWritten := strings.HasPrefix(name, "objects/") && strings.HasPrefix(entry.Name(), "tmp_")
		if halfWritten || strings.HasSuffix(name, ".lock") {
			return root.Remove(name)
		}
		return nil
	})
}
