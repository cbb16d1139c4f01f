package workspace

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// repository is one that others write to. It is found without git, which would
// read its settings.
type repository struct {
	// own has the index, and common the objects. They differ in a linked work tree.
	own, common string
}

// readRepository takes a git folder, or a file that points to one.
func readRepository(path string) (repository, bool) {
	if target, ok := strings.CutPrefix(readSmall(path), "gitdir: "); ok {
		path = follow(filepath.Dir(path), target)
	}
	own, err := filepath.EvalSymlinks(path)
	if err != nil || readSmall(filepath.Join(own, "HEAD")) == "" {
		return repository{}, false
	}
	common, err := filepath.EvalSymlinks(follow(own, readSmall(filepath.Join(own, "commondir"))))
	if err != nil {
		return repository{}, false
	}
	_, err = os.Stat(filepath.Join(common, "objects"))
	return repository{own, common}, err == nil
}

func follow(from, pointer string) string {
	if pointer = strings.TrimRight(pointer, "\r\n"); filepath.IsAbs(pointer) {
		return pointer
	}
	return from + "/" + pointer
}

// enclosing finds the nearest repository whose work tree, top, has dir in it.
func enclosing(dir string) (repo repository, top string, found bool) {
	for top = dir; ; top = filepath.Dir(top) {
		if repo, found = readRepository(filepath.Join(top, ".git")); found || top == filepath.Dir(top) {
			return repo, top, found
		}
	}
}

// readSmall returns nothing for what is not a readable file, such as a FIFO that
// would never end.
func readSmall(path string) string {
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
