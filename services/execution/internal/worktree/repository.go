package worktree

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/belay-run/belay/internal/git"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
)

// repository is a work tree: the workspace, or one that is nested in it.
type repository struct {
	shadow *shadow
	// path is its place in a State.
	path string
	// dir is the zero value if the shadow stands in, as for a folder without git.
	dir gitdir.Repository
	// git is the repository's own.
	git    git.Runner
	config config
	// foreign is set if it has a git folder whose objects the shadow cannot read.
	foreign bool
	// sameRules is set if it converts files as it did for the cache, and untouched if git
	// has also just seen that none of its unchanged files was touched since.
	sameRules, untouched bool
}

func openRepository(ctx context.Context, sh *shadow, path string) (r *repository, err error) {
	top := sh.abs(path)
	r = &repository{shadow: sh, path: path}
	own := sh.userGit().With("GIT_WORK_TREE=" + top)
	own.Dir = top

	dir, found := gitdir.Read(filepath.Join(top, ".git"))
	// Its rules would be passed over, and its history left out with no word.
	if !found && isDamaged(top) {
		return nil, fmt.Errorf("%s is damaged, so git takes it for no repository: mend or remove it", filepath.Join(top, ".git"))
	}
	// Agents may run code in the workspace, but a repository above it may be a
	// stranger's. Left to find that one by itself, git checks its owner.
	if found && !within(sh.scope(), path) {
		found = sh.userGit().Run(ctx, "rev-parse", "--git-dir") == nil
	}
	if found {
		r.dir, r.git = dir, own.With("GIT_DIR="+dir.Own)
		if r.config, err = readConfig(ctx, r.git); err != nil {
			return nil, err
		}
		if r.foreign = r.config.format() != sh.format; !r.foreign {
			sh.borrow(dir)
			return r, nil
		}
	}

	standIn := sh.temp("git")
	if _, err := git.BareAs(standIn, sh.format); err != nil {
		return nil, err
	}
	if dir.Common != "" {
		excluded := gitdir.ReadSmall(filepath.Join(dir.Common, "info", "exclude"))
		if err := os.WriteFile(filepath.Join(standIn, "info", "exclude"), []byte(excluded), 0o600); err != nil {
			return nil, err
		}
	}
	r.dir, r.git = gitdir.Repository{}, own.With("GIT_DIR="+standIn)
	r.config, err = readConfig(ctx, r.git)
	return r, err
}

// isDamaged is for a work tree whose git folder cannot be read. Some sandboxes leave an
// empty .git, which has nothing to lose.
func isDamaged(top string) bool {
	return isFolder(gitdir.Target(filepath.Join(top, ".git")) + "/objects")
}

// isReal is false if the shadow stands in.
func (r *repository) isReal() bool { return r.dir.Own != "" }

// pooled is the repository's git, but with the shadow's objects.
func (r *repository) pooled() git.Runner { return r.shadow.pooled(r.git) }

// name returns how the repository calls a path of a State.
func (r *repository) name(path string) string {
	if r.path == "" {
		return path
	}
	return path[len(r.path)+1:]
}

// pathspec ends the arguments of a git that is to look only at the workspace.
func (r *repository) pathspec() []string {
	if r.path != "" || r.shadow.scope() == "" {
		return nil
	}
	return []string{"--", ":(literal)" + r.shadow.scope()}
}

// ignored returns those of the paths that the repository's rules match.
func (r *repository) ignored(ctx context.Context, paths []string, options ...string) (matched []string, err error) {
	if len(paths) == 0 {
		return nil, nil
	}
	names := make([]string, len(paths))
	for i, path := range paths {
		names[i] = "./" + r.name(path) // A name must not pass for a pattern.
	}
	var out strings.Builder
	err = r.git.Pipe(ctx, &out, git.JoinRecords(names), append([]string{"check-ignore", "-z", "--stdin"}, options...)...)
	if err != nil && git.ExitCode(err) != 1 { // With 1, none is ignored.
		return nil, err
	}
	for _, name := range git.Records(out.String()) {
		matched = append(matched, join(r.path, strings.TrimPrefix(name, "./")))
	}
	return matched, nil
}

// has reports whether a git can read a commit.
func has(ctx context.Context, r git.Runner, commit string) bool {
	return commit != "" && r.Run(ctx, "cat-file", "-e", commit+"^{commit}") == nil
}

// treeAt lists a commit's files under a path.
func treeAt(ctx context.Context, r git.Runner, commit, path string) (git.Tree, error) {
	tree, err := r.Tree(ctx, commit)
	if path == "" || err != nil {
		return tree, err
	}
	moved := make(git.Tree, len(tree))
	for name, entry := range tree {
		moved[join(path, name)] = entry
	}
	return moved, nil
}

// describe names a repository for people.
func describe(path string) string {
	if path == "" {
		return "the repository"
	}
	return fmt.Sprintf("the repository %q", path)
}
