package worktree

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/git"
)

// checkOut writes the files of a new clone. Git LFS would need the origin's credentials,
// so its files stay pointers until a setup command fetches them.
func checkOut(ctx context.Context, sh *shadow) error {
	if sh.Began == "" {
		return nil
	}
	r, err := openRepository(ctx, sh, "")
	if err != nil {
		return err
	}
	return r.git.With("GIT_LFS_SKIP_SMUDGE=1", "GIT_NO_LAZY_FETCH=0").Run(ctx, "reset", "--quiet", "--hard")
}

// noteBaseline commits a named folder's files, and makes that commit its base.
func noteBaseline(ctx context.Context, sh *shadow) error {
	if sh.Top != sh.Path {
		// A repository that ignores the folder has no say over what is in it.
		r, err := openRepository(ctx, sh, "")
		if err != nil || r.git.Run(ctx, "check-ignore", "--quiet", "./"+sh.scope()) == nil {
			sh.setTop(sh.Path)
		}
	}
	s, err := takeSurvey(ctx, sh, checkpoint.State{})
	if err != nil {
		return err
	}
	for _, f := range s.files {
		// The next checkpoints would take these in, as if they were new.
		if f.stat.Size <= sh.Limit && f.problem == tooLarge(f.stat.Size, sh.Limit) {
			return fmt.Errorf("the files that git does not have yet, such as %q, "+
				"are over execution.max_checkpoint (%s): list the bulk in .gitignore, or raise the limit",
				f.path, inUnits(sh.Limit))
		}
	}
	files := maps.Clone(s.final)
	for _, p := range s.parts {
		for path, link := range p.links {
			if s.part(path) == nil && !files[path].Exists() {
				files[path] = link
			}
		}
	}
	var (
		im  git.Import
		ids []string
	)
	im.Commit("The folder as it was", "")
	for _, path := range slices.Sorted(maps.Keys(files)) {
		if e := files[path]; e.IsBlob() {
			ids = append(ids, e.ID)
		}
		im.Set(path, files[path])
	}
	commits, err := im.Run(ctx, sh.bare())
	if err != nil {
		return err
	}
	sh.Began = commits[0]
	return cmp.Or(keepBorrowed(ctx, sh, ids), s.remember())
}

// keepBorrowed copies the objects that only a person's repository has, and may drop.
func keepBorrowed(ctx context.Context, sh *shadow, ids []string) error {
	trees, err := objects(ctx, sh.bare(), []string{sh.Began}, "--filter=blob:none", "--no-object-names")
	if err != nil {
		return err
	}
	ids = append(ids, trees...)
	own, err := sh.repo.Sizes(ctx, ids)
	if err != nil {
		return err
	}
	ids = slices.DeleteFunc(ids, func(id string) bool { _, has := own[id]; return has })
	if len(ids) == 0 {
		return nil
	}
	_, err = sh.bare().Lines(ctx, ids, "pack-objects", "--quiet", "--window=0", sh.file("objects/pack/pack"))
	return err
}

// save makes a checkpoint of what a survey has found, and opens its pack.
func save(ctx context.Context, s *survey, r SaveRequest) (saved Saved, pack *os.File, err error) {
	saved = Saved{Base: s.parts[0].history.Base, Omitted: s.omitted.String()}
	if s.state.Same(s.since) && !r.Always {
		return saved, nil, s.remember()
	}
	if s.state.Step, err = s.step(ctx); err != nil {
		return saved, nil, err
	}
	saved.Header = r.Header
	saved.Header.Whole = r.Header.Whole || s.since.Format1

	var g errgroup.Group
	g.Go(func() error {
		files, err := s.state.Step.Measure(ctx, s.shadow.bare())
		for _, f := range files {
			saved.Files, saved.Added, saved.Removed = saved.Files+1, saved.Added+f.Added, saved.Removed+f.Removed
		}
		return err
	})
	g.Go(func() (err error) {
		if saved.Header.Commit, err = commit(ctx, s, saved.Header); err != nil {
			return err
		}
		needed, err := newObjects(ctx, s, saved.Header)
		if err == nil {
			pack, err = s.shadow.pack(ctx, needed)
		}
		return err
	})
	g.Go(s.remember)
	err = g.Wait()
	return saved, pack, err
}

// commit writes the survey's state to the shadow.
func commit(ctx context.Context, s *survey, h checkpoint.Header) (id string, err error) {
	var im git.Import
	if !s.shadow.Named {
		if s.state.Export, err = s.export(ctx, &im); err != nil {
			return "", err
		}
	}
	if err := s.state.Add(&im, h); err != nil {
		return "", err
	}
	ids, err := im.Run(ctx, s.shadow.bare())
	if err != nil {
		return "", err
	}
	if len(ids) > 1 {
		s.state.Export.Tip = ids[0]
	}
	return ids[len(ids)-1], nil
}

// newObjects lists what a checkpoint needs, less what the chain before it has.
func newObjects(ctx context.Context, s *survey, h checkpoint.Header) ([]string, error) {
	var (
		g     errgroup.Group
		lists = make([][]string, 2+len(s.state.Repos))
		since = s.since
	)
	list := func(i int, r git.Runner, revisions []string) {
		g.Go(func() (err error) {
			lists[i], err = objects(ctx, r, revisions)
			return err
		})
	}
	treeOf := func(commit string) []string {
		if h.Whole || commit == "" {
			return nil
		}
		return []string{"^" + commit + "^{tree}"}
	}
	if h.Whole {
		since = checkpoint.State{}
	}
	// The files of the base are listed apart from any history, which would leave them out.
	list(0, s.shadow.bare(), append([]string{h.Commit}, treeOf(h.Parent)...))
	top, export := s.parts[0], s.state.Export
	if committed := cmp.Or(top.history.Head, top.history.Base); !s.shadow.Named && export.Tip != committed {
		revisions := append([]string{export.Tip}, treeOf(since.Export.Tip)...)
		if committed != "" {
			revisions = append(revisions, "^"+committed)
		}
		list(1, top.pooled(), revisions)
	}
	for i, repo := range s.state.Repos {
		r := s.shadow.bare()
		if p := s.part(repo.Path); p != nil {
			r = p.pooled()
		}
		if !s.shadow.Named {
			list(2+i, r, revisions(repo, since.Repo(repo.Path)))
		}
	}
	err := g.Wait()
	return append(slices.Concat(lists...), export.Needs...), err
}

// step returns what has changed since the state before. If the base has moved, that
// state is first carried over to the new one, so what came with a rebase is no change.
func (s *survey) step(ctx context.Context) (checkpoint.Delta, error) {
	step := checkpoint.Delta{}
	maps.Copy(step, s.state.Delta)
	for path, earlier := range s.since.Delta {
		before, err := s.shadow.rebase(ctx, earlier, s.base[path])
		if err != nil {
			return nil, err
		}
		step.Set(path, before, s.final[path])
	}
	// A file that there is room for only now was changed before.
	for path, marks := range s.since.Marks {
		if f := s.files[path]; marks.Has(checkpoint.Omitted) && f != nil && f.unchanged {
			delete(step, path)
		}
	}
	return step, nil
}

// rebase returns a file as it would be if a change had been made on top of onto. Where
// both have changed the same lines, the change stands.
func (sh *shadow) rebase(ctx context.Context, change checkpoint.Change, onto git.Entry) (git.Entry, error) {
	sides := []git.Entry{change.New, change.Old, onto}
	ids, files := make([]string, len(sides)), make([]string, len(sides))
	for i, side := range sides {
		if change.Old == onto || side.Mode != git.Regular && side.Mode != git.Executable {
			return change.New, nil
		}
		ids[i], files[i] = side.ID, sh.temp("side")
	}
	err := sh.bare().Objects(ctx, ids, func(i int, content io.Reader) error {
		return writeNew(files[i], content, 0o600)
	})
	for _, file := range files {
		defer os.Remove(file)
	}
	if err != nil {
		return git.Entry{}, err
	}
	if sh.bare().Run(ctx, append([]string{"merge-file", "--ours", "--quiet"}, files...)...) != nil {
		return change.New, nil // It is binary.
	}
	merged, err := sh.store(ctx, files[:1])
	carried := git.Entry{Mode: change.New.Mode, ID: strings.Join(merged, "")}
	if change.New.Mode == change.Old.Mode {
		carried.Mode = onto.Mode
	}
	return carried, err
}

// export describes the bundle of the workspace's own repository. If something is
// uncommitted, it adds a commit of that to im, whose mark is then the Tip.
func (s *survey) export(ctx context.Context, im *git.Import) (checkpoint.Export, error) {
	top := s.parts[0]
	h, committed := top.history, top.head
	e := checkpoint.Export{Tip: cmp.Or(h.Head, h.Base), Branches: map[string]string{}}
	if err := findOwnCommits(ctx, top, &e); err != nil {
		return e, err
	}
	if h.Head == "" {
		committed = top.began
	}

	files := s.final
	if len(top.links) > 0 {
		files = maps.Clone(files)
		maps.DeleteFunc(files, func(path string, _ git.Entry) bool { return underLink(s.final, path) })
	}
	uncommitted := checkpoint.Between(committed, files)
	maps.DeleteFunc(uncommitted, func(path string, _ checkpoint.Change) bool { return s.shadow.hides(path) })
	if len(uncommitted) > 0 {
		e.Tip = im.Commit("Uncommitted work", e.Tip)
		for _, path := range slices.Sorted(maps.Keys(uncommitted)) {
			im.Set(path, uncommitted[path].New)
		}
	}
	return e, nil
}

// findOwnCommits fills in the branches that have any, and the commits that those build on.
func findOwnCommits(ctx context.Context, top *part, e *checkpoint.Export) error {
	h := top.history
	// A shallow clone has nothing of what lies behind its first commits.
	origins := strings.Fields(h.Base + " " + h.Began + " " + h.Files["shallow"])
	heads := map[string]string{h.On: h.Head}
	for name, id := range h.Refs {
		if strings.HasPrefix(name, "refs/heads/") {
			heads[name] = id
		}
	}
	maps.DeleteFunc(heads, func(_, id string) bool { return !git.IsID(id) || slices.Contains(origins, id) })

	var own []string
	if len(heads) > 0 {
		revisions := append(slices.Collect(maps.Values(heads)), mapped(origins, excluded)...)
		var err error
		if own, err = top.pooled().Lines(ctx, revisions, "rev-list", "--boundary", "--stdin"); err != nil {
			return err
		}
	}
	for _, line := range own {
		if id, isBoundary := strings.CutPrefix(line, "-"); isBoundary {
			e.Needs = append(e.Needs, id)
		}
	}
	if e.Tip != "" && !slices.Contains(own, e.Tip) && !slices.Contains(e.Needs, e.Tip) {
		e.Needs = append(e.Needs, e.Tip)
	}
	for name, id := range heads {
		if name != h.On && slices.Contains(own, id) {
			e.Branches[name] = id
		}
	}
	return nil
}

// underLink reports whether a path lies in one of a tree's submodules.
func underLink(tree git.Tree, path string) bool {
	for dir := parent(path); dir != ""; dir = parent(dir) {
		if tree[dir].Mode == git.Gitlink {
			return true
		}
	}
	return false
}
