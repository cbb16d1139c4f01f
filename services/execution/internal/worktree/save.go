package worktree

import (
	"cmp"
	"context"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/git"
)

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
