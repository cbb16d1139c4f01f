package worktree

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/belay-run/belay/internal/checkpoint"
)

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
	slices.SortFunc(b.items, func(a, b item) int { return cmp.Or(cmp.Compare(a.size, b.size), cmp.Compare(a.name, b.name)) })
	var total int64
	for _, item := range b.items {
		if total += item.size; b.limit > 0 && total > b.limit {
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
	s.omitted.add("the new commits of "+describe(p.path), fmt.Sprintf("have %s, over execution.max_checkpoint (%s); their largest file is %q", inUnits(size), inUnits(limit), largest))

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
		if h.LFS[name] = last.LFS[name]; h.LFS[name] == "" {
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
