package worktree

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/git"
	"github.com/belay-run/belay/services/execution/internal/disk"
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
	c := note.Converted
	if c != nil && f.repo.sameRules && f.unchanged && c.Index == f.index && (!f.cleaned || f.clean == c.Clean) {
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

// converter has a repository's git convert files, with its attributes and filters.
type converter struct {
	*repository
	// attributes are the index's files of them, which count where the work tree has none.
	attributes git.Tree
}

// readConverter goes by the repository's index as it is now.
func (r *repository) readConverter(ctx context.Context) (converter, error) {
	var l listing
	entries, err := r.git.Output(ctx, "ls-files", "-z", "--stage", "-v", "--", ":(glob)**/.gitattributes")
	l.readIndex(r, git.Records(entries))
	return l.converter(r), err
}

func (l *listing) converter(r *repository) converter {
	c := converter{repository: r, attributes: git.Tree{}}
	for path, f := range l.files {
		if f.tracked && isAttributes(path) {
			c.attributes[path] = f.index
		}
	}
	return c
}

// withIndex returns a git whose index has only these entries, and the attributes.
func (c converter) withIndex(ctx context.Context, entries git.Tree) (git.Runner, error) {
	repo := c.pooled().With("GIT_INDEX_FILE=" + c.shadow.temp("index"))
	var records []string
	for _, tree := range []git.Tree{c.attributes, entries} {
		for path, e := range tree {
			records = append(records, e.Mode+" "+e.ID+"\t"+c.name(path))
		}
	}
	if len(records) == 0 {
		return repo, nil
	}
	return repo, repo.Pipe(ctx, io.Discard, git.JoinRecords(records), "update-index", "-z", "--index-info")
}

// bisect has a git work on items at once. Git gives up at the first that fails, so
// bisect then halves them until it has those. A full disk fails them all.
func bisect[T any](items []T, attempt func([]T) error, failed func(T, error)) error {
	if len(items) == 0 {
		return nil
	}
	if len(items) == 1 {
		err := retry(func() error { return attempt(items) })
		if _, refused := errors.AsType[*git.Error](err); !refused || disk.Full(err) {
			return err
		}
		failed(items[0], err)
		return nil
	}
	if err := attempt(items); err == nil || disk.Full(err) {
		return err
	}
	if err := bisect(items[:len(items)/2], attempt, failed); err != nil {
		return err
	}
	return bisect(items[len(items)/2:], attempt, failed)
}

// clean writes what git would commit of some files to the shadow.
func (c converter) clean(ctx context.Context, files []*file) error {
	return bisect(files, func(files []*file) error {
		// How git treats a file's line ends and its mode depends on what the index has.
		before, names := git.Tree{}, make([]string, len(files))
		for i, f := range files {
			before.Set(f.path, f.index)
			names[i] = c.name(f.path)
		}
		repo, err := c.withIndex(ctx, before)
		if err != nil {
			return err
		}
		add := []string{"update-index", "--add", "--remove", "--replace", "-z", "--stdin"}
		if err := repo.Pipe(ctx, io.Discard, git.JoinRecords(names), add...); err != nil {
			return err
		}
		entries, err := repo.Output(ctx, "ls-files", "-z", "--stage", "-v")
		if err != nil {
			return err
		}
		var after listing
		after.readIndex(c.repository, git.Records(entries))
		for _, f := range files {
			if added := after.files[f.path]; added != nil {
				f.clean, f.cleaned = added.index, true
			} else if now, _ := lstat(c.shadow.abs(f.path)); now != f.stat { // It was gone when git looked.
				f.fail(os.ErrNotExist)
			} else {
				f.problem = "cannot be added: git does not take a file of that name"
			}
		}
		return nil
	}, c.refuse)
}

// refuse notes why git would not add a file. If that is no longer the file that was listed,
// as with a temporary one that comes and goes, it counts as deleted.
func (c converter) refuse(f *file, cause error) {
	now, err := lstat(c.shadow.abs(f.path))
	if !f.tracked && now != f.stat || isGone(err) {
		f.fail(os.ErrNotExist)
		return
	}
	f.problem = "cannot be added: " + cause.Error()
}

// smudge writes blobs as a checkout would, but in a folder of the shadow's. It returns
// where each is. One for which a filter fails is left out.
func (c converter) smudge(ctx context.Context, entries git.Tree) (map[string]string, error) {
	written := map[string]string{}
	return written, bisect(slices.Collect(maps.Keys(entries)), func(paths []string) error {
		some, names, dir := git.Tree{}, make([]string, len(paths)), c.shadow.temp("files")
		for i, path := range paths {
			some[path], names[i] = entries[path], c.name(path)
		}
		repo, err := c.withIndex(ctx, some)
		if err != nil {
			return err
		}
		repo = configured(repo, c.config.requireSmudges()...)
		err = repo.Pipe(ctx, io.Discard, git.JoinRecords(names), "checkout-index", "--prefix="+dir+"/", "-z", "--stdin")
		if err != nil {
			return errors.Join(err, os.RemoveAll(dir))
		}
		for i, path := range paths {
			written[path] = filepath.Join(dir, names[i])
		}
		return nil
	}, func(string, error) {})
}

// decide finds the form of files whose bytes are not what git would commit. The bytes
// are stored only if git cannot give them back: a filter may well be there to keep them
// out of sight, as one that encrypts is.
func (c converter) decide(ctx context.Context, files []*file) error {
	sizes, err := c.shadow.bare().Sizes(ctx, mapped(files, func(f *file) string { return f.clean.ID }))
	if err != nil {
		return err
	}
	pointers, err := lfsPointers(ctx, c.shadow, sizes)
	if err != nil {
		return err
	}
	tried := git.Tree{}
	for _, f := range files {
		switch {
		case f.raw.ID == "" && sizes[f.clean.ID] == f.stat.Size: // It is too large to compare.
			f.raw.ID, f.form = f.clean.ID, asCommitted
		case f.raw.ID == "", pointers[f.clean.ID] != "" && !f.outside && f.raw.Mode == f.clean.Mode:
			f.form = throughGit
		// The rules must be in place before git can give any file back.
		case f.clean.Exists() && f.raw.Mode == f.clean.Mode && !isRules(f.path):
			tried[f.path] = f.clean
		}
	}
	written, err := c.smudge(ctx, tried)
	if err != nil {
		return err
	}
	var exact []*file
	for _, f := range files {
		switch {
		case f.form != undecided:
		case c.shadow.holds(written[f.path], f.raw.ID):
			f.form = throughGit
		case f.marks.Has(checkpoint.SkipWorktree | checkpoint.AssumeUnchanged):
			f.form = private
		// A filter may encrypt with a public key, while only the agent has the private one.
		case tried[f.path].Exists() && written[f.path] == "" && !f.outside:
			f.form = throughGit
		default:
			exact = append(exact, f)
		}
		_ = os.Remove(written[f.path]) // The next task would, but the disk may be short of room.
	}
	return c.storeExact(ctx, exact)
}

// storeExact has git read copies, which cannot change or vanish under it.
func (c converter) storeExact(ctx context.Context, files []*file) error {
	var (
		copied []*file
		copies []string
	)
	for _, f := range files {
		content, err := open(c.shadow.abs(f.path), f.stat)
		if err != nil {
			f.form = asCommitted // It has gone since git read it.
			continue
		}
		name := c.shadow.temp("exact")
		if err := errors.Join(writeNew(name, io.LimitReader(content, f.stat.Size), 0o600), content.Close()); err != nil {
			return err
		}
		defer os.Remove(name)
		copied, copies = append(copied, f), append(copies, name)
	}
	ids, err := c.shadow.store(ctx, copies)
	for i, id := range ids {
		copied[i].raw.ID, copied[i].form = id, asStored
	}
	return err
}

func writeNew(path string, content io.Reader, mode os.FileMode) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}

// Git LFS commits a pointer in place of a file, and keeps the file in the git folder
// until a push. So those that the agent has made are saved beside its commits.

var lfsPointer = regexp.MustCompile(`^version https://git-lfs\.github\.com/spec/v1\n` +
	`(?:.*\n)*?oid sha256:([0-9a-f]{64})\n`)

// lfsPointers finds the pointers among objects, and returns what each points to.
func lfsPointers(ctx context.Context, sh *shadow, sizes map[string]int64) (map[string]string, error) {
	const shortest, longest = 100, 1024
	var ids []string
	for id, size := range sizes {
		if size >= shortest && size < longest {
			ids = append(ids, id)
		}
	}
	pointers := map[string]string{}
	return pointers, sh.bare().Objects(ctx, ids, func(i int, object io.Reader) error {
		var content strings.Builder
		_, err := io.Copy(&content, object)
		if match := lfsPointer.FindStringSubmatch(content.String()); match != nil {
			pointers[ids[i]] = match[1]
		}
		return err
	})
}

// lfsObject is where a repository keeps what a pointer points to.
func (r *repository) lfsObject(name string) string {
	return filepath.Join(r.dir.Common, fmt.Sprintf("lfs/objects/%.2s/%.2s/%s", name, name[min(2, len(name)):], name))
}

// lfsObjects returns the sizes of the objects that a repository's own commits, index
// and changed files point to, as far as it has them.
func (s *survey) lfsObjects(ctx context.Context, p *part, h checkpoint.Repo) (map[string]int64, error) {
	if _, err := os.Stat(filepath.Join(p.dir.Common, "lfs", "objects")); err != nil {
		return nil, nil //nolint:nilerr // It has none.
	}
	ids, err := objects(ctx, p.pooled(), revisions(h, nil), "--no-object-names")
	if err != nil {
		return nil, err
	}
	for _, staged := range h.Staged {
		ids = append(ids, staged.Entry.ID)
	}
	for path, change := range s.state.Delta {
		if p.files[path] != nil {
			ids = append(ids, change.New.ID)
		}
	}
	sizes, err := s.shadow.bare().Sizes(ctx, slices.DeleteFunc(ids, func(id string) bool { return id == "" }))
	if err != nil {
		return nil, err
	}
	pointers, err := lfsPointers(ctx, s.shadow, sizes)
	found := map[string]int64{}
	for _, name := range pointers {
		if info, err := os.Stat(p.lfsObject(name)); err == nil {
			found[name] = info.Size()
		}
	}
	return found, err
}

// storeLFS writes the objects that have no blob yet to the shadow, and fills in their ids.
func (r *repository) storeLFS(ctx context.Context, blobs map[string]string) error {
	names := slices.DeleteFunc(slices.Collect(maps.Keys(blobs)), func(name string) bool { return blobs[name] != "" })
	ids, err := r.shadow.store(ctx, mapped(names, r.lfsObject))
	for i, id := range ids {
		blobs[names[i]] = id
	}
	return err
}

// restoreLFS gives the repository the objects that it lacks.
func (r *repository) restoreLFS(ctx context.Context, blobs map[string]string) error {
	var files, ids []string
	for name, id := range blobs {
		if _, err := os.Stat(r.lfsObject(name)); err != nil {
			files, ids = append(files, r.lfsObject(name)), append(ids, id)
		}
	}
	return r.shadow.bare().Objects(ctx, ids, func(i int, content io.Reader) error { return replace(files[i], content) })
}
