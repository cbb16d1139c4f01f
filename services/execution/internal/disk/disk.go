// Package disk has the plumbing for paths and folders that a node's packages share.
package disk

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"sync"
)

// noRoom matches the system's words for it, and git's, which at times give no cause.
var noRoom = regexp.MustCompile(`(?i)no space left on device|quota exceeded|` +
	`out of diskspace|unable to write (new.index )?file`)

// Full reports whether err comes of a full disk.
func Full(err error) bool { return err != nil && noRoom.MatchString(err.Error()) }

// Resolved makes a path absolute, and follows the links in as much of it as exists.
func Resolved(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		path = abs
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(Resolved(parent), filepath.Base(path))
	}
	return path
}

// IsFolder is false for a link to one.
func IsFolder(path string) (bool, error) {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil && info.IsDir(), err
}

// Within returns path relative to root, and whether it is root or lies in it.
func Within(root, path string) (rel string, ok bool) {
	rel, err := filepath.Rel(root, path)
	return rel, err == nil && filepath.IsLocal(rel)
}

// RemoveAll also removes folders that are read-only, as those of Go's module cache are.
func RemoveAll(path string) error {
	err := os.RemoveAll(path)
	if !errors.Is(err, fs.ErrPermission) {
		return err
	}
	// Through a Root, a folder that turns into a link meanwhile leads nowhere else.
	parent, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer parent.Close()
	_ = fs.WalkDir(parent.FS(), filepath.Base(path), func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = parent.Chmod(name, 0o700) // The removal reports what is still in its way.
		}
		return nil
	})
	return os.RemoveAll(path)
}

// Locks has a mutex for each path. They need not reach past the process, as the
// node has locked its data folder.
type Locks struct {
	mu sync.Mutex
	// held has a channel for each lock that is taken, which closes on its release.
	held map[string]chan struct{}
}

// Lock waits until the path is free, or ctx ends.
func (l *Locks) Lock(ctx context.Context, path string) (unlock func(), err error) {
	for {
		released, taken := l.try(path)
		if taken {
			return func() {
				l.mu.Lock()
				defer l.mu.Unlock()
				delete(l.held, path)
				close(released)
			}, nil
		}
		select {
		case <-released:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (l *Locks) try(path string) (released chan struct{}, taken bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if released, held := l.held[path]; held {
		return released, false
	}
	if l.held == nil {
		l.held = map[string]chan struct{}{}
	}
	l.held[path] = make(chan struct{})
	return l.held[path], true
}
