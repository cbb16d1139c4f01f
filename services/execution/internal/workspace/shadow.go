package workspace

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/git"
)

// shadow is a bare repository that tracks a folder from outside it. A folder that
// has never had a file has none.
type shadow struct{ dir string }

// state is a shadow's head. Saving it is the one step that makes a checkpoint count.
type state struct {
	contracts.Checkpoint
	// Tree is that of the Commit, or else of the Base.
	Tree string `json:"tree"`
	// Top is the work tree of the repository that a named folder is a part of.
	Top string `json:"top,omitempty"`
}

func (s state) tip() string { return cmp.Or(s.Commit, s.Base) }

func (sh shadow) file(name string) string { return filepath.Join(sh.dir, name) }

// index is named for the tree that it holds, so that no crash can pair a state with
// the wrong one. One that is missing is made again.
func (sh shadow) index(s state) string { return sh.file("index-" + s.Tree) }

// load takes a damaged state for none, as the journal has all that matters.
func (sh shadow) load() (s state, found bool, err error) {
	content, err := os.ReadFile(sh.file("state.json"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return s, false, err
	}
	if found = json.Unmarshal(content, &s) == nil && git.IsID(s.Tree); !found {
		s = state{Tree: git.EmptyTree}
	}
	return s, found, nil
}

func (sh shadow) save(s state) error {
	if err := os.MkdirAll(sh.dir, 0o700); err != nil {
		return err
	}
	content, err := json.Marshal(s)
	if err != nil {
		return err
	}
	if err := git.Rewrite(sh.file("state.new"), string(content)); err != nil {
		return err
	}
	return os.Rename(sh.file("state.new"), sh.file("state.json"))
}

// borrow lets the shadow read the objects of another repository.
func (sh shadow) borrow(gitDir string) error {
	return git.Rewrite(sh.file("objects/info/alternates"), filepath.Join(gitDir, "objects")+"\n")
}

// draftIndex returns a copy of the index of s, in an empty folder for scratch files.
// So neither a failure nor a lock that a killed git left can touch the next attempt.
func (sh shadow) draftIndex(ctx context.Context, repo git.Runner, s state) (string, error) {
	if err := os.RemoveAll(sh.file("scratch")); err != nil {
		return "", err
	}
	if err := os.Mkdir(sh.file("scratch"), 0o700); err != nil {
		return "", err
	}
	draft := sh.file("scratch/index")
	err := copyIndex(sh.index(s), draft)
	if errors.Is(err, fs.ErrNotExist) {
		err = repo.With("GIT_INDEX_FILE="+draft).Run(ctx, "read-tree", s.Tree)
	}
	return draft, err
}

// advance replaces the state and the index.
func (sh shadow) advance(from, to state, draft string) error {
	if err := os.Rename(draft, sh.index(to)); err != nil || from == to {
		return err
	}
	if err := sh.save(to); err != nil || from.Tree == to.Tree {
		return err
	}
	return os.RemoveAll(sh.index(from))
}

// copyIndex keeps the time of the index. By that, git knows which files may have
// changed within the second in which it noted them.
func copyIndex(from, to string) error {
	info, err := os.Stat(from)
	if err != nil {
		return err
	}
	content, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	if err := os.WriteFile(to, content, 0o600); err != nil {
		return err
	}
	return os.Chtimes(to, time.Time{}, info.ModTime())
}

// vouch dates a draft index to when it was made, given that every file has since
// been found to match it. Git would otherwise go on reading, for each listing, all
// the files that were written in the same second as the index: most of a checkout.
func vouch(draft string) error {
	scratch, err := os.Stat(filepath.Dir(draft))
	if err != nil {
		return err
	}
	return os.Chtimes(draft, time.Time{}, scratch.ModTime())
}

// over returns a Runner that works in dir, a part of the work tree top.
func over(repo git.Runner, top, dir, index string) git.Runner {
	repo = repo.With("GIT_WORK_TREE="+top, "GIT_INDEX_FILE="+index)
	repo.Dir = dir
	return repo
}

func commitTree(ctx context.Context, repo git.Runner, tree, parent, message string) (string, error) {
	args := []string{"commit-tree", "-m", message, tree}
	if parent != "" {
		args = append(args, "-p", parent)
	}
	return repo.With(
		"GIT_AUTHOR_NAME=Belay", "GIT_AUTHOR_EMAIL=belay@localhost",
		"GIT_COMMITTER_NAME=Belay", "GIT_COMMITTER_EMAIL=belay@localhost",
	).Output(ctx, args...)
}
