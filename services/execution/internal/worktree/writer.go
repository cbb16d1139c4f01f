package worktree

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/belay-run/belay/internal/git"
	"github.com/belay-run/belay/services/execution/internal/disk"
)

// writer is the only way in which a restore changes the files of a folder.
type writer struct {
	shadow *shadow
	// present are the files as they were surveyed.
	present map[string]*file
	// fresh is set if nothing in the folder is worth keeping. Otherwise a file is
	// replaced only if it is saved, and still as it was then.
	fresh bool
	// began is that of the RestoreRequest.
	began time.Time
	// inexact are the paths that were left as they are.
	inexact findings
}

// mayReplace reports whether a file may be written over or removed. If not, it names it as inexact.
func (w *writer) mayReplace(path string, now stat) bool {
	f, problem := w.present[path], ""
	switch {
	case w.fresh, strings.HasPrefix(filepath.Base(path), draftPrefix):
		return true
	case f == nil:
		problem = "is ignored or new, and was left as it is"
	case f.problem != "" || f.form == private:
		problem = "has changes that are not saved, and was left as it is"
	case f.stat != now, !w.began.IsZero() && now.Changed > w.began.UnixNano():
		problem = "was changed meanwhile, and was left as it is"
	default:
		return true
	}
	w.inexact.add(fmt.Sprintf("%q", path), problem)
	return false
}

// remove also removes the folders that this leaves empty, as git does.
func (w *writer) remove(path string) error {
	now, err := lstat(w.shadow.abs(path))
	if isGone(err) || err == nil && (now.isFolder() || !w.mayReplace(path, now)) {
		return nil
	}
	if err := cmp.Or(err, os.Remove(w.shadow.abs(path))); err != nil {
		return w.failed(path, err)
	}
	w.prune(parent(path))
	return nil
}

// prune removes a folder if it is empty, and then those above it.
func (w *writer) prune(dir string) {
	for dir != w.shadow.scope() && isFolder(w.shadow.abs(dir)) && os.Remove(w.shadow.abs(dir)) == nil {
		dir = parent(dir)
	}
}

func isFolder(path string) bool {
	s, err := lstat(path)
	return err == nil && s.isFolder()
}

// failed lets a file that cannot be written cost only itself, unless the disk is full.
func (w *writer) failed(path string, err error) error {
	if err == nil || disk.Full(err) {
		return err
	}
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	w.inexact.add(fmt.Sprintf("%q", path), "cannot be written: "+err.Error())
	return nil
}

// makeFolder reports whether dir is now a folder, and is reached without a link.
func (w *writer) makeFolder(dir string) (bool, error) {
	if within(dir, w.shadow.scope()) {
		return true, nil
	}
	if made, err := w.makeFolder(parent(dir)); !made {
		return false, err
	}
	now, err := lstat(w.shadow.abs(dir))
	switch {
	case err != nil:
	case now.isFolder():
		return true, nil
	case !w.mayReplace(dir, now):
		return false, nil
	default:
		_ = os.Remove(w.shadow.abs(dir)) // Mkdir then says that it is in the way.
	}
	err = os.Mkdir(w.shadow.abs(dir), 0o777) //nolint:gosec // The umask decides, as for git.
	return err == nil, w.failed(dir, err)
}

// write gives a path a mode and a content.
func (w *writer) write(path, mode string, content io.Reader) error {
	if made, err := w.makeFolder(parent(path)); !made {
		return err
	}
	name := w.shadow.abs(path)
	now, err := lstat(name)
	switch {
	case err != nil:
	case now.isFolder():
		if !w.clear(name) {
			w.inexact.add(fmt.Sprintf("%q", path), "is a folder with files that are not saved, and was left as it is")
			return nil
		}
	case !w.mayReplace(path, now):
		return nil
	}

	if mode == git.Symlink {
		target, err := io.ReadAll(content)
		if err != nil {
			return err
		}
		return w.failed(path, viaDraft(name, func(draft string) error { return os.Symlink(string(target), draft) }))
	}
	rights := os.FileMode(0o666)
	if mode == git.Executable {
		rights = 0o777
	}
	return w.failed(path, viaDraft(name, func(draft string) error {
		err := writeNew(draft, content, rights)
		// A file that its owner has closed to others stays so.
		if err == nil && now.mode() == mode {
			err = os.Chmod(draft, os.FileMode(now.Mode).Perm())
		}
		return err
	}))
}

// clear removes a folder that has nothing but folders in it, or nothing worth keeping.
func (w *writer) clear(dir string) bool {
	err := filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !w.fresh {
			return fs.ErrExist
		}
		return err
	})
	return err == nil && disk.RemoveAll(dir) == nil
}

// draftPrefix begins the name of a file that is being written. One that is found was left by a kill.
const draftPrefix = ".belay-draft-"

// viaDraft leaves a file either as it was, or whole.
func viaDraft(name string, write func(draft string) error) error {
	draft := filepath.Join(filepath.Dir(name), draftPrefix+rand.Text())
	err := write(draft)
	if err == nil {
		err = os.Rename(draft, name)
	}
	if err != nil {
		_ = os.Remove(draft) // It may never have been made.
	}
	return err
}

// replace writes a file of a git folder.
func replace(name string, content io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o777); err != nil { //nolint:gosec // The umask decides, as for git.
		return err
	}
	return viaDraft(name, func(draft string) error { return writeNew(draft, content, 0o666) })
}
