package worktree

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-run/belay/services/execution/internal/gitdir"
)

// nameStrays names the work in a repository's linked work trees that the survey has not
// come across, as they are ignored or lie outside the workspace. Their branches are saved.
func (s *survey) nameStrays(ctx context.Context, p *part) {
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
			s.omitted.add(fmt.Sprintf("the linked work tree %q", strings.TrimPrefix(dir, s.shadow.Top+"/")), "has work that is not committed to a branch")
		}
	}
}
