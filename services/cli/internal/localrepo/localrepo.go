// Package localrepo looks at a repository on this machine that a thread is to be
// made from. It runs none of its hooks or filters, and leaves its index and refs alone.
package localrepo

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/belay-run/belay/internal/git"
)

// Address returns what a person typed for a repository as a node takes it: a path
// is made absolute. Anything else is a URL or a mistake, such as a URL without its
// https://, and stays as it is.
func Address(typed string) (string, error) {
	if path, isURL := strings.CutPrefix(typed, "file://localhost/"); isURL {
		return "file:///" + path, nil
	}
	path, isURL := strings.CutPrefix(typed, "file://")
	if isURL && strings.HasPrefix(path, "/") {
		return typed, nil
	}
	if isURL && path != "" || Exists(path) || strings.HasPrefix(path, ".") || strings.HasPrefix(path, "~") {
		return Abs(path)
	}
	return typed, nil
}

// Abs makes a path absolute. It expands a ~ that the shell did not, as in --repo=~/app.
func Abs(path string) (string, error) {
	first, rest, _ := strings.Cut(filepath.ToSlash(path), "/")
	_, absent := os.Lstat(first)
	if name, isHome := strings.CutPrefix(first, "~"); isHome && absent != nil {
		home, err := homeOf(name)
		if err != nil {
			return "", fmt.Errorf("cannot tell where %s is: %w", first, err)
		}
		path = home + string(filepath.Separator) + rest
	}
	if !slices.Contains(strings.Split(filepath.ToSlash(path), "/"), "..") {
		return filepath.Abs(path)
	}
	// After a symbolic link, .. leads to the parent of the link's target.
	if !filepath.IsAbs(path) {
		here, err := os.Getwd()
		if err != nil {
			return "", err
		}
		path = here + string(filepath.Separator) + path
	}
	dir, name := filepath.Split(path)
	if target, err := filepath.EvalSymlinks(dir); err == nil {
		dir = target
	}
	return filepath.Join(dir, name), nil
}

func homeOf(name string) (string, error) {
	if name == "" {
		return os.UserHomeDir()
	}
	account, err := user.Lookup(name)
	if err != nil {
		return "", err
	}
	return account.HomeDir, nil
}

// Exists reports whether there is anything at a path, with or without an ending
// that git clone would add.
func Exists(path string) bool {
	return path != "" && (exists(path) || exists(path+".git") || exists(path+".bundle"))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// folderOf returns the folder that git clone would look in for an address, or nothing
// if that is no folder on this machine.
func folderOf(address string) string {
	path, isURL := strings.CutPrefix(address, "file://")
	if unescaped, err := url.PathUnescape(path); isURL && err == nil {
		path = unescaped
	}
	if !filepath.IsAbs(path) {
		return ""
	}
	path = filepath.Clean(path)
	switch {
	case filepath.Base(path) == ".git" && exists(path):
		return filepath.Dir(path)
	case exists(filepath.Join(path, ".git")) || exists(filepath.Join(path, "HEAD")):
		return path
	case exists(path + ".git"):
		return path + ".git"
	}
	if info, err := os.Stat(path); err != nil || !info.IsDir() || exists(path+".bundle") {
		return ""
	}
	return path
}

var (
	// ErrElsewhere says that an address names no folder on this machine.
	ErrElsewhere = errors.New("it is no folder on this machine")
	// ErrNoRepository says that it names a folder that is in no repository.
	ErrNoRepository = errors.New("it is not in a git repository")
)

// Repo is a repository on this machine.
type Repo struct {
	// Top is the top of its work tree, if the address was that of a subfolder.
	Top string

	git      git.Runner
	hasFiles bool
}

// Find returns the repository that an address leads to, or is a subfolder of.
func Find(ctx context.Context, address string) (Repo, error) {
	dir := folderOf(address)
	if dir == "" {
		return Repo{}, ErrElsewhere
	}
	// Git's own variables, as a hook has them, could point it at another repository.
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "GIT_") && !strings.HasPrefix(variable, "GIT_CONFIG_")
	})
	runner := git.Runner{Dir: dir, Env: env, UserConfig: true}
	r := Repo{git: runner.With("GIT_OPTIONAL_LOCKS=0", "GIT_DISCOVERY_ACROSS_FILESYSTEM=1")}
	place, err := r.git.Output(ctx, "rev-parse", "--is-inside-work-tree", "--show-prefix")
	if err != nil {
		if strings.Contains(err.Error(), "not a git repository (or any") {
			err = ErrNoRepository
		}
		return Repo{}, err
	}
	inside, prefix, _ := strings.Cut(place, "\n")
	r.hasFiles = inside == "true"
	if r.hasFiles && prefix != "" {
		r.Top, err = r.git.Output(ctx, "rev-parse", "--show-toplevel")
	}
	return r, err
}

// Start is what a ref names. It has no commit on a branch that has none yet.
type Start struct{ Commit, Branch string }

// Start returns what a checkout of ref, or else of HEAD, would begin with. It is the
// zero value if the repository has no such ref.
func (r Repo) Start(ctx context.Context, ref string) Start {
	if ref == "" || ref == "HEAD" {
		branch, _ := r.git.Output(ctx, "branch", "--show-current") // Without it, the commit will do.
		return Start{r.commit(ctx, "HEAD"), branch}
	}
	branch := strings.TrimPrefix(ref, "refs/heads/")
	if commit := r.commit(ctx, "refs/heads/"+branch); commit != "" {
		return Start{commit, branch}
	}
	return Start{Commit: r.commit(ctx, ref)}
}

func (r Repo) commit(ctx context.Context, ref string) string {
	id, err := r.git.Output(ctx, "rev-parse", "--quiet", "--verify", "--end-of-options", ref+"^{commit}")
	if err != nil || !git.IsID(id) {
		return ""
	}
	return id
}

// Uncommitted is the work that no clone gets.
type Uncommitted struct {
	// Changed and Untracked have paths from the top, and Stashes their messages.
	Changed, Untracked, Stashes []string
}

// Uncommitted leaves out ignored files, and the files of submodules.
func (r Repo) Uncommitted(ctx context.Context) (u Uncommitted, err error) {
	if !r.hasFiles {
		return u, nil
	}
	plain, err := r.withoutOwnFilters(ctx)
	if err != nil {
		return u, err
	}
	status, err := plain.Output(ctx,
		"status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=dirty")
	if err != nil {
		return u, err
	}
	for entry := range strings.SplitSeq(status, "\x00") {
		if name, untracked := strings.CutPrefix(entry, "?? "); untracked {
			u.Untracked = append(u.Untracked, name)
		} else if len(entry) > len("XY ") {
			u.Changed = append(u.Changed, entry[len("XY "):])
		}
	}
	stashes, err := r.git.Output(ctx, "stash", "list", "--no-show-signature", "--format=%gs")
	if stashes != "" {
		u.Stashes = strings.Split(stashes, "\n")
	}
	return u, err
}

// withoutOwnFilters returns a git that runs the person's filters, such as Git LFS, and
// none that the repository sets, as an agent that worked in the folder may have. The
// price is that a file with one of those counts as changed if it was merely touched.
func (r Repo) withoutOwnFilters(ctx context.Context) (git.Runner, error) {
	keys, err := r.git.Output(ctx, "config", "--list", "--name-only", "--show-scope", "-z")
	plain := r.git
	// The person's own settings in the environment come first. Most have none.
	count, _ := strconv.Atoi(os.Getenv("GIT_CONFIG_COUNT"))
	for records := git.Records(keys); len(records) > 1; records = records[2:] {
		scope, key := records[0], records[1]
		if strings.HasPrefix(key, "filter.") && (scope == "local" || scope == "worktree") {
			plain = plain.With(fmt.Sprintf("GIT_CONFIG_KEY_%d=%s", count, key), fmt.Sprintf("GIT_CONFIG_VALUE_%d=", count))
			count++
		}
	}
	return plain.With("GIT_CONFIG_COUNT=" + strconv.Itoa(count)), err
}
