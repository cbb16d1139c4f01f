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
func Pin(ctx context.Context, from, to string) error {
	from = disk.Resolved(from)
	return filepath.WalkDir(from, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || ctx.Err() != nil {
			return errors.Join(err, context.Cause(ctx))
		}
		rel, _ := disk.Within(from, path)
		switch {
		case rel == "info":
			return filepath.SkipDir
		case entry.IsDir():
			return os.MkdirAll(filepath.Join(to, rel), 0o700)
		case !objectFile.MatchString(rel):
			return nil
		}
		//nolint:gosec // A link made to the wrong file is only an unreadable object.
		err = os.Link(path, filepath.Join(to, rel))
		if errors.Is(err, fs.ErrExist) {
			return nil // The name of such a file says what is in it.
		}
		return err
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
