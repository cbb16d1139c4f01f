package worktree

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/git"
)

// file is one path that git tracks or would add.
type file struct {
	repo *repository
	path string

	// These are what git says of it. Dirty is set if it may differ from the index, and
	// outside if `git add -A` would leave the index as it is all the same.
	index                                      git.Entry
	tracked, unmerged, dirty, deleted, outside bool
	marks                                      checkpoint.Mark

	// stat is the zero value if the folder has no such file. Raw is its bytes, and has
	// no ID if they were too many to read.
	stat stat
	raw  git.Entry
	// noted is what the cache has of it, and unchanged says that its stat is the same.
	noted     fileNote
	unchanged bool

	// clean is what git would commit, and form how the bytes come back from that.
	clean   git.Entry
	cleaned bool
	form    form
	// problem says why it cannot be saved.
	problem string
}

// form is how a restore gets a file's bytes.
type form uint8

const (
	undecided form = iota
	// asCommitted is for bytes that are what git would commit.
	asCommitted
	// throughGit is for bytes that git's own conversion gives back.
	throughGit
	// asStored is for bytes that must be stored beside what git would commit.
	asStored
	// private is for edits that git was told to overlook. They are not saved.
	private
)

func (f *file) exists() bool { return f.stat != stat{} }

// needsCleaning reports whether git must read the file to say what it would commit.
func (f *file) needsCleaning() bool { return f.exists() && !f.cleaned && f.problem == "" }

// look finds out what the open folder top has.
func (f *file) look(top int, note fileNote) {
	sh := f.repo.shadow
	f.noted = note
	switch {
	case f.deleted:
	case !f.dirty && f.marks == 0 && note.Raw == f.index.ID && f.repo.untouched:
		f.stat, f.raw.Mode, f.unchanged = note.Stat, note.Stat.mode(), true
	default:
		s, err := lstatAt(top, f.path)
		switch {
		case err == nil && s.mode() != "":
			f.stat, f.raw.Mode, f.unchanged = s, s.mode(), s == note.Stat
		case err != nil && !isGone(err):
			f.fail(err)
			return
		}
	}
	switch {
	case f.unchanged && note.Raw != "":
		f.raw.ID = note.Raw
	case f.exists() && (sh.Limit == 0 || f.stat.Size <= sh.Limit):
		var err error
		if f.raw.ID, err = hash(sh.abs(f.path), f.stat, sh.format); err != nil {
			f.fail(err)
		}
	}

	overlooked := f.marks.Has(checkpoint.SkipWorktree | checkpoint.AssumeUnchanged)
	if f.outside || overlooked || !f.dirty && f.exists() {
		f.clean, f.cleaned = f.index, true
	}
	if c := note.Converted; c != nil && f.repo.sameRules && f.unchanged && c.Index == f.index && (!f.cleaned || f.clean == c.Clean) {
		f.clean, f.cleaned, f.form = c.Clean, true, c.Form
	}
}

// fail takes a file that has vanished for deleted, and names the cause for any other.
func (f *file) fail(err error) {
	if isGone(err) {
		f.stat, f.raw = stat{}, git.Entry{}
		return
	}
	if cause, ok := errors.AsType[syscall.Errno](err); ok {
		err = cause
	}
	f.problem = "cannot be read: " + err.Error()
}

func isGone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

func (f *file) note() fileNote {
	note := fileNote{Stat: f.stat, Raw: f.raw.ID}
	if f.problem == "" && f.cleaned && !f.outside && (f.dirty || f.form == throughGit || f.form == asStored) {
		note.Converted = &conversion{Index: f.index, Clean: f.clean, Form: f.form}
	}
	return note
}

// open reads a file's bytes, or a link's target. It never waits for a FIFO that has
// taken the file's place.
func open(path string, s stat) (io.ReadCloser, error) {
	if s.mode() == git.Symlink {
		target, err := os.Readlink(path)
		return io.NopCloser(strings.NewReader(target)), err
	}
	return os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0)
}

// hash returns the id that git gives to a file's bytes. If the file changes meanwhile,
// it is the id of nothing, which only has the file stored as it is then found.
func hash(path string, s stat, format string) (string, error) {
	content, err := open(path, s)
	if err != nil {
		return "", err
	}
	defer content.Close()
	sum := git.NewHash(format)
	fmt.Fprintf(sum, "blob %d\x00", s.Size)
	_, err = io.Copy(sum, io.LimitReader(content, s.Size+1))
	return fmt.Sprintf("%x", sum.Sum(nil)), err
}

// holds reports whether a file has the bytes of a blob.
func (sh *shadow) holds(path, id string) bool {
	s, err := lstat(path)
	if err != nil {
		return false
	}
	found, err := hash(path, s, sh.format)
	return err == nil && found == id
}
