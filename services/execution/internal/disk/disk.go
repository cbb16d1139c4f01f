// Package disk has the plumbing for paths and folders that a node's packages share.
package disk

import (
	"context"
	"encoding/json"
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

// WriteJSON writes a private file, and makes its folder if need be. It returns once the content is on the disk.
func WriteJSON(path string, v any) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(v), file.Sync(), file.Close())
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
	return RemoveIn(parent, filepath.Base(path))
}

// RemoveIn is RemoveAll within a root.
func RemoveIn(root *os.Root, name string) error {
	if err := root.RemoveAll(name); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	_ = fs.WalkDir(root.FS(), name, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = root.Chmod(name, 0o700) // The removal reports what is still in its way.
		}
		return nil
	})
	return root.RemoveAll(name)
}

// Locks has a mutex for each path. They need not reach past the process, as the
// node has locked its data folder.
type Locks struct {
	// held has a channel for each path that is locked, which closes on its release.
	held sync.Map
}

// Lock waits until the path is free, or ctx ends.
func (l *Locks) Lock(ctx context.Context, path string) (unlock func(), err error) {
	released := make(chan struct{})
	for {
		holder, held := l.held.LoadOrStore(path, released)
		if !held {
			return func() {
				l.held.Delete(path)
				close(released)
			}, nil
		}
		select {
		case <-holder.(chan struct{}):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}
