package worktree

import (
	"context"
	"slices"
	"strings"

	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/git"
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

// readTrees returns the files that the part adds to the base.
func (p *part) readTrees(ctx context.Context, outers []*part) (base git.Tree, err error) {
	tree := func(commit string) (files git.Tree) {
		if err == nil {
			files, err = p.shadow.trees.recall(placed{commit, p.path}, func() (git.Tree, error) { return treeAt(ctx, p.shadow.bare(), commit, p.path) })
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
