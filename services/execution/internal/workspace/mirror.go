package workspace

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/belay-run/belay/pkg/git"
)

// mirror is the node's copy of a repository, while its lock is held. It never loses
// an object, as shadows borrow from it.
type mirror struct {
	*origin
	keeper        *Keeper
	local, remote git.Runner
}

// start is where a checkout begins. It has no commit in an empty repository.
type start struct{ commit, branch string }

func (k *Keeper) mirrorDir(o *origin) string {
	return filepath.Join(k.data, mirrors, fmt.Sprintf("%.12x", sha256.Sum256([]byte(o.address))))
}

// withMirror fetches a repository, and lends use its mirror.
func (k *Keeper) withMirror(ctx context.Context, o *origin, use func(mirror) error) error {
	dir := k.mirrorDir(o)
	unlock, err := k.locks.lock(ctx, dir)
	if err != nil {
		return err
	}
	defer unlock()

	existed, err := isFolder(dir)
	if err != nil {
		return err
	}
	m := mirror{origin: o, keeper: k}
	if m.local, err = git.Bare(dir); err != nil {
		return err
	}
	if m.remote, err = k.credentials.lend(m.local); err != nil {
		return err
	}
	if err := sweep(dir); err != nil {
		return err
	}
	if err := m.fetch(ctx, "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"); err != nil {
		if !existed {
			return errors.Join(m.unreachable(err), removeAll(dir))
		}
		// What a full disk cut short would keep it full.
		return errors.Join(m.unreachable(err), sweep(dir))
	}
	return use(m)
}

// sweep removes the locks and half-written objects of a git that failed or was killed.
func sweep(dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		if strings.HasSuffix(name, ".lock") || strings.HasPrefix(name, "objects/") && strings.HasPrefix(entry.Name(), "tmp_") {
			return root.Remove(name)
		}
		return nil
	})
}

func (m mirror) fetch(ctx context.Context, refspecs ...string) error {
	args := []string{"fetch", "--quiet", "--prune", "--no-tags", "--update-shallow", "--no-recurse-submodules", "--no-write-fetch-head", "--", m.address}
	return m.keeper.credentials.hide(m.remote.Run(ctx, append(args, refspecs...)...))
}

func (m mirror) unreachable(err error) error {
	if _, refused := errors.AsType[*git.Error](err); !refused || diskFull(err) {
		return err
	}
	return fmt.Errorf("node %s could not fetch the repository %s (%w): check its address and the node's git credentials, and resume the thread", m.keeper.node, m.Repo, err)
}

// resolve finds what the workspace's ref names now. If pinned, only its branch
// matters, and may be gone.
func (m mirror) resolve(ctx context.Context, pinned bool) (start, error) {
	ref := m.Ref
	if ref == "" || ref == "HEAD" {
		return m.defaultBranch(ctx, pinned)
	}
	branch := strings.TrimPrefix(ref, "refs/heads/")
	if commit := m.commit(ctx, "refs/heads/"+branch); commit != "" {
		return start{commit, branch}, nil
	}
	if pinned {
		return start{}, nil
	}
	commit, err := m.find(ctx, ref)
	return start{commit: commit}, err
}

func (m mirror) defaultBranch(ctx context.Context, pinned bool) (start, error) {
	listing, err := m.remote.Output(ctx, "ls-remote", "--symref", "--", m.address, "HEAD")
	if err != nil {
		return start{}, m.unreachable(m.keeper.credentials.hide(err))
	}
	var head string
	for line := range strings.SplitSeq(listing, "\n") {
		value, isHead := strings.CutSuffix(line, "\tHEAD")
		if branch, named := strings.CutPrefix(value, "ref: refs/heads/"); isHead && named {
			if commit := m.commit(ctx, "refs/heads/"+branch); commit != "" {
				return start{commit, branch}, git.Rewrite(filepath.Join(m.local.Dir, "HEAD"), value+"\n")
			}
		} else if isHead {
			head = value
		}
	}
	switch {
	case pinned:
		return start{}, nil
	case head != "":
		commit, err := m.find(ctx, head)
		return start{commit: commit}, err
	}
	branch, err := m.local.Output(ctx, "for-each-ref", "--count=1", "--format=%(refname:short)", "refs/heads")
	if err == nil && branch != "" {
		err = fmt.Errorf("the repository %s has no default branch: give it one, or name a ref such as %s", m.Repo, branch)
	}
	return start{}, err
}

// find returns the commit of a tag or an id. It asks the server for what no branch
// or tag leads to, such as refs/pull/1/head.
func (m mirror) find(ctx context.Context, ref string) (string, error) {
	if commit := m.commit(ctx, ref); commit != "" {
		return commit, nil
	}
	const asked = "refs/belay/asked"
	err := m.fetch(ctx, "+"+ref+":"+asked)
	if err == nil {
		if commit := m.commit(ctx, asked); commit != "" {
			return commit, nil
		}
		err = errors.New("it is not a commit")
	}
	if ctx.Err() != nil || diskFull(err) {
		return "", err
	}
	return "", fmt.Errorf("the repository %s has no branch, tag or commit %q (%w): push it and resume the thread, or start one with another ref", m.Repo, ref, err)
}

// commit returns nothing if the mirror does not have ref.
func (m mirror) commit(ctx context.Context, ref string) string {
	id, err := m.local.Output(ctx, "rev-parse", "--quiet", "--verify", "--end-of-options", ref+"^{commit}")
	if err != nil || !git.IsID(id) {
		return ""
	}
	return id
}
