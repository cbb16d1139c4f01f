package worktree

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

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
		if r, err := openRepository(ctx, sh, ""); err != nil || r.git.Run(ctx, "check-ignore", "--quiet", "./"+sh.scope()) == nil {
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
			return fmt.Errorf("the files that git does not have yet, such as %q, are over execution.max_checkpoint (%s): list the bulk in .gitignore, or raise the limit", f.path, inUnits(sh.Limit))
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

// commitFirst writes the state of a folder that no one has worked in. It is not stored,
// as another node can make it again.
func commitFirst(ctx context.Context, s *survey) (string, error) {
	id, err := commit(ctx, s, checkpoint.Header{Whole: true})
	if err != nil {
		return "", err
	}
	return id, s.remember()
}
