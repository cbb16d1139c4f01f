package worktree

import (
	"context"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/pkg/checkpoint"
	"github.com/belay-run/belay/pkg/git"
	"github.com/belay-run/belay/services/execution/internal/disk"
)

// survey is one look at a workspace, with all the repositories in it.
type survey struct {
	shadow *shadow
	// since is the state that stands in for whatever cannot be saved.
	since checkpoint.State
	began time.Time
	cache cache
	// left are the files that git lists, and leftovers cover.
	leftovers leftovers
	left      []string

	// parts start with the workspace's own, and each follows the one that it lies in.
	parts []*part
	files map[string]*file
	// base is what state.Delta starts from, and final what it leads to.
	base, final git.Tree
	state       checkpoint.State
	omitted     findings
}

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

func takeSurvey(ctx context.Context, sh *shadow, since checkpoint.State) (*survey, error) {
	s := &survey{
		shadow: sh, since: since, began: time.Now(), cache: sh.readCache(), leftovers: readNote[leftovers](sh, leftoversFile),
		state: checkpoint.State{Exact: git.Tree{}, Marks: map[string]checkpoint.Mark{}},
	}
	if err := s.visit(ctx, "", nil); err != nil {
		return nil, err
	}
	if err := s.look(); err != nil {
		return nil, err
	}
	s.fitFiles()
	for _, p := range s.parts {
		if err := s.convert(ctx, p); err != nil {
			return nil, err
		}
	}
	s.settle()
	if sh.Named {
		return s, nil
	}
	for _, p := range s.parts {
		if err := s.readIndex(ctx, p); err != nil {
			return nil, err
		}
		s.nameStrays(ctx, p)
	}
	return s, nil
}

// visit adds the repository at a path, and those in it.
func (s *survey) visit(ctx context.Context, path string, outers []*part) error {
	p, base, err := s.read(ctx, path, outers)
	if err != nil && (path == "" || disk.Full(err)) {
		return err
	}
	if err != nil {
		s.omitFolder(path, "is a repository that git cannot read: "+err.Error())
		return nil
	}
	s.parts = append(s.parts, p)
	if path == "" {
		s.files, s.base = maps.Clone(p.files), maps.Clone(base)
	} else {
		maps.Copy(s.files, p.files)
		maps.Copy(s.base, base)
	}
	for _, dir := range p.closed {
		s.omitFolder(dir, "cannot be read: permission denied")
	}
	if p.foreign && !s.shadow.Named {
		s.omitted.add(describe(path), "names its objects in another way than the workspace, so only its files are saved")
	}
	for _, dir := range p.shared {
		if !s.shadow.Named {
			s.omitted.add(describe(dir), "lies in a folder that the outer one tracks, so only its files are saved")
		}
	}
	for _, nested := range p.nested {
		if !s.shadow.hides(nested) && (p.links[nested].Exists() || !s.isLeftover(nested+"/.git")) {
			if err := s.visit(ctx, nested, append(slices.Clip(outers), p)); err != nil {
				return err
			}
		}
	}
	return nil
}

// read returns a part, and the files that it adds to the base.
func (s *survey) read(ctx context.Context, path string, outers []*part) (p *part, base git.Tree, err error) {
	p = new(part)
	if p.repository, err = openRepository(ctx, s.shadow, path); err != nil {
		return nil, nil, err
	}
	var g errgroup.Group
	g.Go(func() (err error) {
		p.listing, err = p.list(ctx, s.cache.Repos[path])
		// A first state is made of blobs, and a partial clone has none outside its sparse checkout.
		if err == nil && s.shadow.Named && p.config.isSparse() && p.config.isPartial() {
			maps.DeleteFunc(p.files, func(_ string, f *file) bool { return f.marks.Has(checkpoint.SkipWorktree) })
		}
		// Git would not look into a repository that is no submodule. Here its files count
		// as those of the outer one, so that one's secrets must stay out too.
		for i := len(outers) - 1; i >= 0 && err == nil && !outers[i].links[path].Exists() && !underLink(outers[i].links, path); i-- {
			err = p.dropIgnored(ctx, outers[i].repository)
		}
		return err
	})
	g.Go(func() (err error) {
		if err := s.readHistory(ctx, p, outers); err != nil {
			return err
		}
		base, err = s.readTrees(ctx, p, outers)
		return err
	})
	return p, base, g.Wait()
}

// readHistory also finds the part's base.
func (s *survey) readHistory(ctx context.Context, p *part, outers []*part) (err error) {
	sh, h, last := s.shadow, &p.history, s.since.Repo(p.path)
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
	if p.path != "" {
		if err := p.keepLinked(ctx, outers[len(outers)-1]); err != nil {
			return err
		}
	}
	return s.fitHistory(ctx, p, last)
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
		changes, err := outer.pooled().Lines(ctx, own, "log", "--stdin", "--format=", "--raw", "--no-abbrev", "--no-renames", "--no-show-signature",
			"--diff-merges=separate", "--full-history", "--ignore-submodules=none", "--", ":(literal)"+outer.name(p.path))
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

func (s *survey) readTrees(ctx context.Context, p *part, outers []*part) (base git.Tree, err error) {
	tree := func(commit string) (files git.Tree) {
		if err == nil {
			files, err = s.shadow.trees.recall(placed{commit, p.path}, func() (git.Tree, error) { return treeAt(ctx, s.shadow.bare(), commit, p.path) })
		}
		return files
	}
	h := p.history
	base, p.began = tree(h.Base), tree(h.Began)
	switch {
	case !s.shadow.Named:
		p.head = tree(h.Head)
	case p.path != "" && !p.pinned:
		p.began = outers[len(outers)-1].began
	}
	return base, err
}

// look reads the files that have changed since the last survey, on every core.
func (s *survey) look() error {
	top, err := os.Open(s.shadow.Top)
	if err != nil {
		return err
	}
	defer top.Close()
	maps.DeleteFunc(s.base, func(path string, _ git.Entry) bool { return s.shadow.hides(path) })
	files := make([]*file, 0, len(s.files))
	for path, f := range s.files {
		switch {
		case s.shadow.hides(path):
			delete(s.files, path)
		case f.dirty && s.isLeftover(path):
			s.left = append(s.left, path)
			delete(s.files, path)
		default:
			files = append(files, f)
		}
	}
	for _, p := range s.parts {
		last := s.cache.Repos[p.path]
		p.sameRules, p.untouched = p.note.Rules == last.Rules, p.note == last
	}
	var looking sync.WaitGroup
	folder := int(top.Fd()) //nolint:gosec // A descriptor fits.
	for some := range slices.Chunk(files, len(files)/runtime.GOMAXPROCS(0)+1) {
		looking.Go(func() {
			for _, f := range some {
				f.look(folder, s.cache.Files[f.path])
			}
		})
	}
	looking.Wait()
	return nil
}

// convert gives each of a part's files what git would commit of it, and its form.
func (s *survey) convert(ctx context.Context, p *part) error {
	var dirty, converted []*file
	for path, f := range p.files {
		if f.needsCleaning() && s.files[path] == f {
			dirty = append(dirty, f)
		}
	}
	if len(dirty) > 0 {
		if err := p.converter(p.repository).clean(ctx, dirty); err != nil {
			return err
		}
	}
	for path, f := range p.files {
		switch {
		case !f.exists() || f.problem != "" || f.form != undecided:
		// A first state of format 1 has the bytes of files, and not what git would commit.
		case s.shadow.Named && f.raw == s.base[path]:
			f.clean, f.form = f.raw, asCommitted
		case f.raw == f.clean:
			f.form = asCommitted
		default:
			converted = append(converted, f)
		}
	}
	if len(converted) == 0 {
		return nil
	}
	return p.converter(p.repository).decide(ctx, converted)
}

// saved returns a file as the state before has it.
func (s *survey) saved(path string) git.Entry {
	if change, changed := s.since.Delta[path]; changed {
		return change.New
	}
	return s.base[path]
}

// omitFolder marks a folder whose files stay as they were last saved.
func (s *survey) omitFolder(path, problem string) {
	if !s.shadow.hides(path) {
		s.state.Marks[path] |= checkpoint.Omitted
		s.omitted.add(fmt.Sprintf("%q", path+"/"), problem)
	}
}

// settle makes the state of the files.
func (s *survey) settle() {
	s.final = make(git.Tree, len(s.files))
	s.keepClosedFolders()
	for _, path := range s.left {
		s.keep(path, 0)
	}

	for path, f := range s.files {
		marks := f.marks
		switch {
		case f.problem != "":
			s.keep(path, checkpoint.Omitted)
			s.omitted.add(fmt.Sprintf("%q", path), f.problem)
		case !f.exists() && f.cleaned && f.clean.Exists():
			marks |= checkpoint.Absent
		case f.form == throughGit, f.form == private:
			marks |= checkpoint.Filtered
		case f.form == asStored:
			s.state.Exact[path] = f.raw
		}
		if f.problem == "" {
			s.final.Set(path, f.clean)
		}
		if marks != 0 {
			s.state.Marks[path] |= marks
		}
	}
	s.settleLinks()
	s.state.Delta = checkpoint.Between(s.base, s.final)

	for _, p := range s.parts {
		switch {
		case s.shadow.Named && p.pinned:
			s.state.Repos = append(s.state.Repos, checkpoint.Repo{Path: p.path, Base: p.history.Base})
		case !s.shadow.Named && p.isReal() && !p.stale, p.stale && s.since.Repo(p.path) != nil:
			s.state.Repos = append(s.state.Repos, p.history)
		}
	}
	slices.SortFunc(s.state.Repos, func(a, b checkpoint.Repo) int { return strings.Compare(a.Path, b.Path) })
}

// keep carries a file over from the state before.
func (s *survey) keep(path string, marks checkpoint.Mark) {
	s.final.Set(path, s.saved(path))
	s.state.Exact.Set(path, s.since.Exact[path])
	if marks |= s.since.Marks[path] & (checkpoint.Filtered | checkpoint.Absent); marks != 0 {
		s.state.Marks[path] |= marks
	}
}

// keepClosedFolders carries over all that the state before has in the omitted folders.
func (s *survey) keepClosedFolders() {
	for _, dir := range slices.Collect(maps.Keys(s.state.Marks)) {
		for path, change := range s.since.Delta {
			if within(dir, path) && s.files[path] == nil {
				s.base.Set(path, change.Old)
				s.keep(path, checkpoint.Omitted)
			}
		}
		for _, repo := range s.since.Repos {
			if within(dir, repo.Path) {
				s.state.Repos = append(s.state.Repos, repo)
			}
		}
	}
}

// settleLinks gives each submodule the commit that git would note for it. In a named
// folder, only their files count.
func (s *survey) settleLinks() {
	if s.shadow.Named {
		maps.DeleteFunc(s.base, func(_ string, e git.Entry) bool { return e.Mode == git.Gitlink })
		return
	}
	for _, p := range s.parts {
		for path, link := range p.links {
			stat, err := lstat(s.shadow.abs(path))
			if inner := s.part(path); inner != nil && inner.history.Head != "" {
				link.ID = inner.history.Head
			}
			// A sparse checkout has no folder for a submodule outside it.
			if stat.isFolder() || err != nil && p.config.isSparse() {
				s.final[path] = link
			}
		}
	}
}

func (s *survey) part(path string) *part {
	i := slices.IndexFunc(s.parts, func(p *part) bool { return p.path == path })
	if i < 0 {
		return nil
	}
	return s.parts[i]
}

// readIndex adds what a repository has staged, and its new objects of Git LFS.
func (s *survey) readIndex(ctx context.Context, p *part) error {
	h := s.state.Repo(p.path)
	if h == nil || p.stale {
		return nil
	}
	h.Staged = slices.Clone(p.conflicts)
	unmerged := map[string]bool{}
	for _, side := range p.conflicts {
		unmerged[join(p.path, side.Path)] = true
	}
	stage := func(path string, e git.Entry) {
		if e != p.head[path] && !unmerged[path] && !s.shadow.hides(path) {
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
	return s.fitExtras(ctx, p, h)
}

// remember updates the cache. Every object that it names must be in the shadow.
func (s *survey) remember() error {
	repos, changes := map[string]repoNote{}, 0
	for _, p := range s.parts {
		repos[p.path] = p.note
	}
	notes := s.cache.Files
	for path, f := range s.files {
		if f.exists() && f.stat.settled(s.began) && !f.note().equal(f.noted) {
			notes[path] = f.note()
			changes++
		}
	}
	// A note is worth nothing under other rules, and no use once its file is gone.
	if !maps.Equal(repos, s.cache.Repos) || len(notes) > len(s.files) {
		maps.DeleteFunc(notes, func(path string, _ fileNote) bool {
			f := s.files[path]
			return f == nil || !f.exists() || !f.stat.settled(s.began)
		})
	}
	return s.shadow.writeCache(cache{Repos: repos, Files: notes}, changes)
}
