// Package gitdir finds git repositories, and works on their files, without running git.
package gitdir

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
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
	if pointer = strings.TrimRight(pointer, "\r\n"); filepath.IsAbs(pointer) {
		return pointer
	}
	return from + "/" + pointer
}

// Enclosing finds the nearest repository whose work tree, top, has dir in it.
func Enclosing(dir string) (repo Repository, top string, found bool) {
	for top = dir; ; top = filepath.Dir(top) {
		if repo, found = Read(filepath.Join(top, ".git")); found || top == filepath.Dir(top) {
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
