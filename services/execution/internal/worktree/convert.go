package worktree

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/git"
	"github.com/belay-run/belay/services/execution/internal/disk"
)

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

// narrow has a git work on items at once. Git gives up at the first that fails, so
// narrow then halves them until it has those. A full disk fails them all.
func narrow[T any](items []T, attempt func([]T) error, failed func(T, error)) error {
	if len(items) == 0 {
		return nil
	}
	if len(items) == 1 {
		err := persist(func() error { return attempt(items) })
		if _, refused := errors.AsType[*git.Error](err); !refused || disk.Full(err) {
			return err
		}
		failed(items[0], err)
		return nil
	}
	if err := attempt(items); err == nil || disk.Full(err) {
		return err
	}
	if err := narrow(items[:len(items)/2], attempt, failed); err != nil {
		return err
	}
	return narrow(items[len(items)/2:], attempt, failed)
}

// clean writes what git would commit of some files to the shadow.
func (c converter) clean(ctx context.Context, files []*file) error {
	return narrow(files, func(files []*file) error {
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
		if err := repo.Pipe(ctx, io.Discard, git.JoinRecords(names), "update-index", "--add", "--remove", "--replace", "-z", "--stdin"); err != nil {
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

// refuse takes a file for deleted if it is no longer the one that was listed. So it is
// with a temporary file that comes and goes.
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
	written, paths := map[string]string{}, make([]string, 0, len(entries))
	for path := range entries {
		paths = append(paths, path)
	}
	return written, narrow(paths, func(paths []string) error {
		some, names, dir := git.Tree{}, make([]string, len(paths)), c.shadow.temp("files")
		for i, path := range paths {
			some[path], names[i] = entries[path], c.name(path)
		}
		repo, err := c.withIndex(ctx, some)
		if err != nil {
			return err
		}
		if err := configured(repo, c.config.requireSmudges()...).Pipe(ctx, io.Discard, git.JoinRecords(names), "checkout-index", "--prefix="+dir+"/", "-z", "--stdin"); err != nil {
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
	var ids []string
	for _, f := range files {
		ids = append(ids, f.clean.ID)
	}
	sizes, err := c.shadow.bare().Sizes(ctx, ids)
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
