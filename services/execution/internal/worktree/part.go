package worktree

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/git"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
)

// part is what one repository adds to a survey.
type part struct {
	*repository
	*listing
	history checkpoint.Repo
	// head and began are the files of those commits.
	head, began git.Tree
	// pinned is set for a submodule that the workspace began with.
	pinned bool
	// stale is set if history is the last that could be saved, and not the present one.
	stale bool
}

// readHistory also finds the part's base.
func (p *part) readHistory(ctx context.Context, outers []*part, last *checkpoint.Repo) (err error) {
	sh, h := p.shadow, &p.history
	if p.path == "" && (sh.Named || !p.isReal()) {
		h.Began, h.Base = sh.Began, sh.Began
		return nil
	}
	if !p.isReal() {
		return nil
	}
	var refs []ref
	if *h, refs, err = p.readHead(ctx); err != nil {
		return err
	}
	if p.path == "" {
		h.Began, h.Branch = sh.Began, p.branchOf(refs, last)
		h.Upstream = p.upstream(ctx, h.Branch, refs, last)
		h.Base = p.mergeBase(ctx, *h)
	} else if err := p.findNestedBase(ctx, outers[len(outers)-1]); err != nil {
		return err
	}
	if sh.Named {
		return nil
	}
	if err := p.repository.readHistory(ctx, h, refs, last); err != nil {
		return err
	}
	if p.path == "" {
		return nil
	}
	return p.keepLinked(ctx, outers[len(outers)-1])
}

// findNestedBase leaves a repository that is no submodule without one, so its files are all new.
func (p *part) findNestedBase(ctx context.Context, outer *part) (err error) {
	h, pin := &p.history, outer.began[p.path]
	p.pinned = pin.Mode == git.Gitlink
	switch {
	case p.pinned && (pin.ID == h.Head || has(ctx, p.git, pin.ID)):
		h.Began = pin.ID
	case p.dir.Common == outer.dir.Common && !p.shadow.Named: // It is a linked work tree.
		h.Began = outer.history.Began
	}
	// The first state of a named folder has the files of the submodules that were there.
	if p.pinned || outer.links[p.path].Exists() && !p.shadow.Named {
		h.Base, err = p.submoduleBase(ctx, *h)
	}
	return err
}

// keepLinked adds the commits of a submodule that the outer repository's own commits,
// stashes and index point to. No ref of the submodule may lead to them.
func (p *part) keepLinked(ctx context.Context, outer *part) (err error) {
	h, ids := &p.history, strings.Fields(outer.links[p.path].ID)
	if own := revisions(outer.history, nil); len(own) > 0 && outer.isReal() {
		changes, err := outer.pooled().Lines(ctx, own, "log", "--stdin", "--format=", "--raw", "--no-abbrev", "--no-renames",
			"--no-show-signature", "--diff-merges=separate", "--full-history", "--ignore-submodules=none",
			"--", ":(literal)"+outer.name(p.path))
		if err != nil {
			return err
		}
		for _, change := range changes { // Each is ":mode mode id id status", and a path.
			if fields := strings.Fields(change); len(fields) > 3 && fields[1] == git.Gitlink {
				ids = append(ids, fields[3])
			}
		}
	}
	ids = slices.DeleteFunc(ids, func(id string) bool { return id == h.Head || id == h.Began })
	h.Pending, err = p.existing(ctx, append(ids, h.Pending...))
	return err
}

// readTrees returns the files that the part adds to the base.
func (p *part) readTrees(ctx context.Context, outers []*part) (base git.Tree, err error) {
	tree := func(commit string) (files git.Tree) {
		if err == nil {
			read := func() (git.Tree, error) { return treeAt(ctx, p.shadow.bare(), commit, p.path) }
			files, err = p.shadow.trees.get(commitAt{commit, p.path}, read)
		}
		return files
	}
	h := p.history
	base, p.began = tree(h.Base), tree(h.Began)
	switch {
	case !p.shadow.Named:
		p.head = tree(h.Head)
	case p.path != "" && !p.pinned:
		p.began = outers[len(outers)-1].began
	}
	return base, err
}

// stage notes in h how the part's index differs from its HEAD.
func (p *part) stage(h *checkpoint.Repo) {
	h.Staged = slices.Clone(p.conflicts)
	unmerged := map[string]bool{}
	for _, side := range p.conflicts {
		unmerged[join(p.path, side.Path)] = true
	}
	stage := func(path string, e git.Entry) {
		if e != p.head[path] && !unmerged[path] && !p.shadow.hides(path) {
			h.Staged = append(h.Staged, checkpoint.Staged{Path: p.name(path), Entry: e})
		}
	}
	for path, f := range p.files {
		if f.tracked && !f.marks.Has(checkpoint.IntentToAdd) {
			stage(path, f.index)
		}
	}
	for path, link := range p.links {
		stage(path, link)
	}
	for path := range p.head {
		if f := p.files[path]; (f == nil || !f.tracked || f.marks.Has(checkpoint.IntentToAdd)) && !p.links[path].Exists() {
			stage(path, git.Entry{})
		}
	}
	slices.SortStableFunc(h.Staged, func(a, b checkpoint.Staged) int { return strings.Compare(a.Path, b.Path) })
}

// listing is what one repository's git says of its work tree, by the paths of a State.
type listing struct {
	// files are those that are tracked, or new and not ignored.
	files map[string]*file
	// links are the submodules of the index, and conflicts its unmerged entries.
	links     git.Tree
	conflicts []checkpoint.Staged
	// nested are the repositories in it. Shared are those among them that git does not
	// take for one, as it tracks their files itself.
	nested, shared []string
	// closed are the folders that could not be read.
	closed []string
	note   repoNote
}

// list works on a copy of the index. Git refreshes that as `git status` would the
// original, so a file that was only touched is not read again each time.
func (r *repository) list(ctx context.Context, last repoNote) (*listing, error) {
	index := r.shadow.file(fmt.Sprintf("index-%.8x", sha256.Sum256([]byte(r.path))))
	original, reused, err := r.copyIndex(index, last.Index)
	if err != nil {
		return nil, err
	}
	l, err := r.listWith(ctx, r.git.With("GIT_INDEX_FILE="+index), original)
	if err != nil {
		return nil, err
	}
	l.note.Copy, _ = lstat(index) // A stand-in has none.
	// The copy may vouch for a file that git would now convert in another way.
	l.note.Index = original
	if reused && l.note.Rules != last.Rules {
		return r.list(ctx, repoNote{})
	}
	return l, nil
}

// copyIndex keeps the time of the index. By that, git knows which files may have
// changed within the second in which it noted them.
func (r *repository) copyIndex(to string, last stat) (original stat, reused bool, err error) {
	if err := os.RemoveAll(to + ".lock"); err != nil {
		return stat{}, false, err
	}
	from := filepath.Join(r.dir.Own, "index")
	original, err = lstat(from)
	if !r.isReal() || errors.Is(err, fs.ErrNotExist) {
		return stat{}, false, os.RemoveAll(to)
	}
	// Git replaces the index whenever it writes it, so its stat says all.
	if _, missing := lstat(to); original == last && missing == nil {
		return original, true, nil
	}
	content, err := os.ReadFile(from)
	if err != nil {
		return stat{}, false, err
	}
	temp := r.shadow.temp("index")
	// The cache would vouch for this copy as the last one, if the worker were killed now.
	err = errors.Join(os.RemoveAll(r.shadow.file(cacheFile)), os.WriteFile(temp, content, 0o600))
	if err == nil {
		err = errors.Join(os.Chtimes(temp, time.Time{}, time.Unix(0, original.Modified)), os.Rename(temp, to))
	}
	return original, false, err
}

var closedFolder = regexp.MustCompile(`(?m)^warning: could not open directory '(.*?)/?': Permission denied$`)

func (r *repository) listWith(ctx context.Context, repo git.Runner, index stat) (*listing, error) {
	var (
		scope    = r.pathspec()
		l        = new(listing)
		status   string
		warnings strings.Builder
		g        errgroup.Group
	)
	g.Go(func() error {
		repo := repo
		repo.Warnings = &warnings
		return retry(func() (err error) {
			status, err = repo.Output(ctx, r.statusArgs()...)
			return err
		})
	})
	g.Go(func() (err error) {
		if !r.isReal() {
			l.files = map[string]*file{}
			return nil
		}
		read := func() ([]string, error) {
			entries, err := repo.Output(ctx, append([]string{"ls-files", "-z", "--stage", "-v"}, scope...)...)
			return git.Records(entries), err
		}
		var records []string
		if r.config.isSparse() { // Git's flags then also depend on which files are there.
			records, err = read()
		} else {
			records, err = r.shadow.indexes.get(indexAt{r.path, index}, read)
		}
		l.readIndex(r, records)
		return err
	})
	if err := g.Wait(); err != nil {
		return nil, err
	}
	l.readStatus(r, git.Records(status))
	for _, match := range closedFolder.FindAllStringSubmatch(warnings.String(), -1) {
		l.closed = append(l.closed, join(r.path, match[1]))
	}
	l.findNested(r)
	l.readFolders(r)
	if r.config.isSparse() {
		return l, retry(func() error { return l.markOutside(ctx, r, repo, scope) })
	}
	return l, nil
}

// retry repeats a git that reads the work tree. It dies if a file shrinks under it.
func retry(attempt func() error) (err error) {
	for range 3 {
		if err = attempt(); err == nil || disk.Full(err) {
			break
		}
	}
	return err
}

func (l *listing) readIndex(r *repository, records []string) {
	l.files, l.links = make(map[string]*file, len(records)), git.Tree{}
	files := make([]file, len(records))
	for i, record := range records {
		// Each is "tag mode id stage", a tab, and the name.
		info, name, _ := strings.Cut(record, "\t")
		tag, entry, stage := info[0], git.Entry{Mode: info[2:8], ID: info[9 : len(info)-2]}, int(info[len(info)-1]-'0')
		f := &files[i]
		*f = file{repo: r, path: join(r.path, name), index: entry, tracked: true}
		if stage > 0 {
			l.conflicts = append(l.conflicts, checkpoint.Staged{Path: name, Entry: entry, Stage: stage})
			f.unmerged, f.dirty = true, true
		}
		if tag == 'S' || tag == 's' {
			f.marks |= checkpoint.SkipWorktree
		}
		if tag >= 'a' {
			f.marks |= checkpoint.AssumeUnchanged
		}
		const theirs = 3 // Git converts a file in conflict by our side of it.
		switch {
		case entry.Mode == git.Gitlink:
			l.links[f.path] = entry
		case stage != theirs || l.files[f.path] == nil:
			l.files[f.path] = f
		}
	}
}

func (l *listing) readStatus(r *repository, records []string) {
	for _, record := range records {
		code, path := record[:2], join(r.path, record[3:])
		switch f := l.files[path]; {
		case strings.HasSuffix(path, "/"):
			l.nested = append(l.nested, strings.TrimSuffix(path, "/"))
		case code == "??":
			l.files[path] = &file{repo: r, path: path, dirty: true}
		case f == nil, f.unmerged, code[1] == ' ':
		case code[1] == 'A':
			f.dirty, f.marks = true, f.marks|checkpoint.IntentToAdd
		default:
			f.dirty, f.deleted = true, code[1] == 'D'
		}
	}
}

// findNested looks at what status is silent about: submodules, and files that have
// become repositories.
func (l *listing) findNested(r *repository) {
	isRepository := func(path string) bool {
		dir := r.shadow.abs(path)
		_, found := gitdir.Read(filepath.Join(dir, ".git"))
		return (found || isDamaged(dir)) && disk.Resolved(dir) == dir
	}
	for path := range l.links {
		if isRepository(path) {
			l.nested = append(l.nested, path)
		} else if s, err := lstat(r.shadow.abs(path)); err == nil && s.mode() != "" {
			l.files[path] = &file{repo: r, path: path, dirty: true}
		}
	}
	for path, f := range l.files {
		if f.tracked && f.dirty && isRepository(path) {
			l.nested = append(l.nested, path)
		}
	}
	slices.Sort(l.nested)
	l.nested = slices.Compact(l.nested)
}

// readFolders looks in each folder with a file for what git does not list there.
func (l *listing) readFolders(r *repository) {
	var attributes []string
	seen := map[string]bool{}
	for name, f := range l.files {
		if f.tracked && isAttributes(name) {
			attributes = append(attributes, name, f.index.ID)
		}
		for dir := name; dir != r.path; {
			dir = parent(dir)
			if seen[dir] {
				break
			}
			seen[dir] = true
			if content := gitdir.ReadSmall(r.shadow.abs(join(dir, ".gitattributes"))); content != "" {
				attributes = append(attributes, dir+"\x00"+content)
			}
			_, err := lstat(r.shadow.abs(join(dir, ".git/HEAD")))
			if err == nil && dir != r.path && !slices.Contains(l.nested, dir) {
				l.shared = append(l.shared, dir)
			}
		}
	}
	l.note.Rules = r.config.rules(r.dir, attributes)
}

func isAttributes(name string) bool { return path.Base(name) == ".gitattributes" }

// isRules reports whether a file says which others git ignores, or how it converts them.
func isRules(name string) bool { return isAttributes(name) || path.Base(name) == ".gitignore" }

// parent is empty at the top.
func parent(path string) string { return path[:max(strings.LastIndexByte(path, '/'), 0)] }

// markOutside finds the changes that `git add -A` leaves out of a sparse checkout.
func (l *listing) markOutside(ctx context.Context, r *repository, repo git.Runner, scope []string) error {
	var out strings.Builder
	repo.Warnings = io.Discard
	args := append([]string{"add", "--all", "--dry-run", "--ignore-errors"}, scope...)
	err := r.shadow.pooled(repo).Pipe(ctx, &out, "", args...)
	// With 1, it only says that it would leave some out.
	if err != nil && git.ExitCode(err) != 1 {
		return err
	}
	taken := map[string]bool{}
	for line := range strings.SplitSeq("\n"+out.String(), "'\n") {
		_, name, _ := strings.Cut(line, " '")
		taken[name] = true
	}
	for path, f := range l.files {
		// A name that the output cannot spell is kept, to be safe.
		f.outside = f.dirty && !f.unmerged && !taken[r.name(path)] && !strings.Contains(path, "'\n")
	}
	return nil
}

// dropIgnored removes the untracked files that an enclosing repository ignores.
func (l *listing) dropIgnored(ctx context.Context, outer *repository) error {
	var untracked []string
	for path, f := range l.files {
		if !f.tracked {
			untracked = append(untracked, path)
		}
	}
	ignored, err := outer.ignored(ctx, untracked, "--no-index")
	for _, path := range ignored {
		delete(l.files, path)
	}
	return err
}
