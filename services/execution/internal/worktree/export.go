package worktree

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/git"
)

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
		revisions := slices.Collect(maps.Values(heads))
		for _, id := range origins {
			revisions = append(revisions, "^"+id)
		}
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
