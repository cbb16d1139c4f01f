package worktree

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/git"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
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

func takeSurvey(ctx context.Context, sh *shadow, since checkpoint.State) (*survey, error) {
	s := &survey{
		shadow: sh, since: since, began: time.Now(), cache: sh.readCache(),
		leftovers: readNote[leftovers](sh, leftoversFile),
		state:     checkpoint.State{Exact: git.Tree{}, Marks: map[string]checkpoint.Mark{}},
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
	s.buildState()
	if sh.Named {
		return s, nil
	}
	for _, p := range s.parts {
		if h := s.state.Repo(p.path); h != nil && !p.stale {
			p.stage(h)
			if err := s.fitExtras(ctx, p, h); err != nil {
				return nil, err
			}
		}
		s.nameLinkedWork(ctx, p)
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
		return nil //nolint:nilerr // It costs only itself.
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
		for _, outer := range slices.Backward(outers) {
			if err != nil || outer.links[path].Exists() || underLink(outer.links, path) {
				break
			}
			err = p.dropIgnored(ctx, outer.repository)
		}
		return err
	})
	g.Go(func() (err error) {
		last := s.since.Repo(path)
		if err = p.readHistory(ctx, outers, last); err == nil && p.isReal() && !s.shadow.Named {
			err = s.fitHistory(ctx, p, last)
		}
		if err == nil {
			base, err = p.readTrees(ctx, outers)
		}
		return err
	})
	return p, base, g.Wait()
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
	folder := int(top.Fd())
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

// buildState makes the state of the files.
func (s *survey) buildState() {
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
	marks |= s.since.Marks[path] & (checkpoint.Filtered | checkpoint.Absent)
	if marks != 0 {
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

// nameLinkedWork names the work in a repository's linked work trees that the survey has not
// come across, as they are ignored or lie outside the workspace. Their branches are saved.
func (s *survey) nameLinkedWork(ctx context.Context, p *part) {
	if !p.isReal() || p.dir.Own != p.dir.Common {
		return
	}
	linked, _ := os.ReadDir(filepath.Join(p.dir.Common, "worktrees")) // Most have none.
	for _, entry := range linked {
		own := filepath.Join(p.dir.Common, "worktrees", entry.Name())
		if slices.ContainsFunc(s.parts, func(p *part) bool { return p.dir.Own == own }) {
			continue
		}
		dir := filepath.Dir(strings.TrimSpace(gitdir.ReadSmall(filepath.Join(own, "gitdir"))))
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(own, dir)
		}
		repo := p.git.With("GIT_DIR="+own, "GIT_WORK_TREE="+dir, "GIT_OPTIONAL_LOCKS=0")
		// Either fails for a work tree that has been deleted, and so has nothing to lose.
		changes, _ := repo.Output(ctx, "status", "--porcelain")
		commits, _ := repo.Output(ctx, "rev-list", "--max-count=1", "HEAD", "--not", "--branches", "--tags", "--remotes")
		if isFolder(dir) && changes+commits != "" {
			name := strings.TrimPrefix(dir, s.shadow.Top+"/")
			s.omitted.add(fmt.Sprintf("the linked work tree %q", name), "has work that is not committed to a branch")
		}
	}
}

// budget shares the limit of a checkpoint among things to save. The largest go without.
type budget struct {
	limit int64
	items []item
}

type item struct {
	name string
	size int64
	// drop is called with the reason if there is no room for it.
	drop func(reason string)
}

func (b *budget) ask(name string, size int64, drop func(reason string)) {
	b.items = append(b.items, item{name, size, drop})
}

func (b *budget) decide() {
	bySize := func(a, b item) int { return cmp.Or(cmp.Compare(a.size, b.size), cmp.Compare(a.name, b.name)) }
	slices.SortFunc(b.items, bySize)
	var total int64
	for _, item := range b.items {
		total += item.size
		if b.limit > 0 && total > b.limit {
			item.drop(tooLarge(item.size, b.limit))
		}
	}
}

func tooLarge(size, limit int64) string {
	if size > limit {
		return fmt.Sprintf("has %s, over execution.max_checkpoint (%s)", inUnits(size), inUnits(limit))
	}
	return fmt.Sprintf("has %s, and other files have used up execution.max_checkpoint (%s)", inUnits(size), inUnits(limit))
}

// fitFiles leaves out the largest of the files that the store does not have yet.
func (s *survey) fitFiles() {
	b := budget{limit: s.shadow.Limit}
	for path, f := range s.files {
		if f.exists() && f.problem == "" && !s.isStored(f) {
			b.ask(path, f.stat.Size, func(reason string) { f.problem = reason })
		}
	}
	b.decide()
}

func (s *survey) isStored(f *file) bool {
	known := f.raw.ID
	switch {
	case f.cleaned && !f.outside && s.shadow.Named && s.shadow.Began == "":
		return true // A first state borrows it from the folder's repository.
	case f.cleaned && !f.outside:
		known = f.clean.ID
	}
	return known != "" && (known == s.base[f.path].ID || known == s.saved(f.path).ID) || f.raw == s.since.Exact[f.path]
}

// fitHistory goes back to the history that was last saved, if the new commits are too
// large. A commit cannot be stored without one of its files.
func (s *survey) fitHistory(ctx context.Context, p *part, last *checkpoint.Repo) error {
	news, limit := revisions(p.history, last), s.shadow.Limit
	if limit == 0 || len(news) == 0 {
		return nil
	}
	usage, err := objects(ctx, p.pooled(), news, "--disk-usage")
	if err != nil {
		return err
	}
	size, err := strconv.ParseInt(strings.Join(usage, ""), 10, 64)
	if err != nil || size <= limit {
		return err
	}
	largest, err := s.largest(ctx, p, news)
	const problem = "have %s, over execution.max_checkpoint (%s); their largest file is %q"
	s.omitted.add("the new commits of "+describe(p.path), fmt.Sprintf(problem, inUnits(size), inUnits(limit), largest))

	p.stale = true
	switch {
	case last != nil:
		p.history = *last
	case p.path == "":
		p.history = checkpoint.Repo{Began: p.history.Began, Base: p.history.Began}
	default:
		p.history = checkpoint.Repo{Path: p.path}
	}
	return err
}

func (s *survey) largest(ctx context.Context, p *part, revisions []string) (string, error) {
	listed, err := objects(ctx, p.pooled(), revisions)
	if err != nil {
		return "", err
	}
	names := map[string]string{}
	for _, line := range listed {
		id, name, _ := strings.Cut(line, " ")
		names[id] = name
	}
	ids := slices.Sorted(maps.Keys(names))
	sizes, err := p.pooled().Sizes(ctx, ids)
	return names[slices.MaxFunc(ids, func(a, b string) int { return cmp.Compare(sizes[a], sizes[b]) })], err
}

// fitExtras does the same for what a repository has besides files and commits: staged
// versions of files, and objects of Git LFS.
func (s *survey) fitExtras(ctx context.Context, p *part, h *checkpoint.Repo) error {
	last := cmp.Or(s.since.Repo(p.path), new(checkpoint.Repo))
	stored := map[string]bool{}
	for _, staged := range last.Staged {
		stored[staged.Entry.ID] = true
	}
	isNew := func(staged checkpoint.Staged) bool {
		return staged.Entry.IsBlob() && !stored[staged.Entry.ID] && s.final[join(p.path, staged.Path)] != staged.Entry
	}
	var ids []string
	for _, staged := range h.Staged {
		if isNew(staged) {
			ids = append(ids, staged.Entry.ID)
		}
	}
	sizes, err := s.shadow.bare().Sizes(ctx, ids)
	if err != nil {
		return err
	}
	b, dropped := budget{limit: s.shadow.Limit}, map[string]bool{}
	for _, staged := range h.Staged {
		if path := join(p.path, staged.Path); isNew(staged) {
			b.ask(path, sizes[staged.Entry.ID], func(reason string) {
				dropped[staged.Entry.ID] = true
				s.omitted.add(fmt.Sprintf("what is staged of %q", path), reason)
			})
		}
	}

	lfs, err := s.lfsObjects(ctx, p, *h)
	if err != nil {
		return err
	}
	h.LFS = map[string]string{}
	for name, size := range lfs {
		h.LFS[name] = last.LFS[name]
		if h.LFS[name] == "" {
			b.ask(name, size, func(reason string) {
				delete(h.LFS, name)
				s.omitted.add("the Git LFS object "+name, reason)
			})
		}
	}
	b.decide()
	h.Staged = slices.DeleteFunc(h.Staged, func(staged checkpoint.Staged) bool { return dropped[staged.Entry.ID] })
	return p.storeLFS(ctx, h.LFS)
}

// findings are things to name to a person, each with its problem.
type findings struct {
	mu    sync.Mutex
	found []string
}

func (f *findings) add(what, problem string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	what = contracts.Abridge(what, contracts.MaxLabel/2)
	f.found = append(f.found, what+" "+contracts.Abridge(problem, contracts.MaxLabel))
}

// String names the first few, and counts the rest.
func (f *findings) String() string {
	const named = 5
	found := slices.Compact(slices.Sorted(slices.Values(f.found)))
	if len(found) > named {
		found = append(found[:named], fmt.Sprintf("and %d more", len(found)-named))
	}
	return strings.ToValidUTF8(strings.Join(found, "; "), "\uFFFD")
}

func inUnits(size int64) string {
	if size < 1<<20 {
		return fmt.Sprintf("%.1f KiB", float64(size)/(1<<10))
	}
	return fmt.Sprintf("%.1f MiB", float64(size)/(1<<20))
}
