package origin

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/git"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
)

// mirror is the node's copy of a repository, while its lock is held. It never loses
// an object, as shadows borrow from it.
type mirror struct {
	*Origin
	local, remote git.Runner
}

// withMirror fetches a repository, and lends use its mirror.
func (o *Origin) withMirror(ctx context.Context, use func(mirror) error) error {
	dir := o.Dir()
	unlock, err := o.mirrors.locks.Lock(ctx, dir)
	if err != nil {
		return err
	}
	defer unlock()

	existed, err := disk.IsFolder(dir)
	if err != nil {
		return err
	}
	m := mirror{Origin: o}
	if m.local, err = git.Bare(dir); err != nil {
		return err
	}
	if m.remote, err = o.mirrors.credentials.lend(m.local); err != nil {
		return err
	}
	if err := gitdir.Sweep(dir); err != nil {
		return err
	}
	if err := m.fetch(ctx, "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"); err != nil {
		if !existed {
			return errors.Join(m.unreachable(err), disk.RemoveAll(dir))
		}
		// What a full disk cut short would keep it full.
		return errors.Join(m.unreachable(err), gitdir.Sweep(dir))
	}
	return use(m)
}

func (m mirror) fetch(ctx context.Context, refspecs ...string) error {
	args := []string{"fetch", "--quiet", "--prune", "--no-tags", "--update-shallow", "--no-recurse-submodules", "--no-write-fetch-head", "--", m.address}
	return m.mirrors.credentials.hide(m.remote.Run(ctx, append(args, refspecs...)...))
}

func (m mirror) unreachable(err error) error {
	if _, refused := errors.AsType[*git.Error](err); !refused || disk.Full(err) {
		return err
	}
	return fmt.Errorf("node %s could not fetch the repository %s (%w): check its address and the node's git credentials, and resume the thread", m.mirrors.node, m.workspace.Repo, err)
}

// startOf holds a workspace that has begun to its start, wherever the ref is now.
func (m mirror) startOf(ctx context.Context, known contracts.Checkpoint) (Start, error) {
	pinned := known != contracts.Checkpoint{}
	at, err := m.resolve(ctx, pinned)
	if err != nil || !pinned {
		return at, err
	}
	at.Commit = ""
	if known.Start() != "" {
		at.Commit, err = m.find(ctx, known.Start())
	}
	return at, err
}

// resolve finds what the workspace's ref names now. If pinned, only its branch
// matters, and may be gone.
func (m mirror) resolve(ctx context.Context, pinned bool) (Start, error) {
	ref := m.workspace.Ref
	if ref == "" || ref == "HEAD" {
		return m.defaultBranch(ctx, pinned)
	}
	branch := strings.TrimPrefix(ref, "refs/heads/")
	if commit := m.commit(ctx, "refs/heads/"+branch); commit != "" {
		return Start{commit, branch}, nil
	}
	if pinned {
		return Start{}, nil
	}
	commit, err := m.find(ctx, ref)
	return Start{Commit: commit}, err
}

func (m mirror) defaultBranch(ctx context.Context, pinned bool) (Start, error) {
	listing, err := m.remote.Output(ctx, "ls-remote", "--symref", "--", m.address, "HEAD")
	if err != nil {
		return Start{}, m.unreachable(m.mirrors.credentials.hide(err))
	}
	var head string
	for line := range strings.SplitSeq(listing, "\n") {
		value, isHead := strings.CutSuffix(line, "\tHEAD")
		if branch, named := strings.CutPrefix(value, "ref: refs/heads/"); isHead && named {
			if commit := m.commit(ctx, "refs/heads/"+branch); commit != "" {
				return Start{commit, branch}, git.Rewrite(filepath.Join(m.local.Dir, "HEAD"), value+"\n")
			}
		} else if isHead {
			head = value
		}
	}
	switch {
	case pinned:
		return Start{}, nil
	case head != "":
		commit, err := m.find(ctx, head)
		return Start{Commit: commit}, err
	}
	branch, err := m.local.Output(ctx, "for-each-ref", "--count=1", "--format=%(refname:short)", "refs/heads")
	if err == nil && branch != "" {
		err = fmt.Errorf("the repository %s has no default branch: give it one, or name a ref such as %s", m.workspace.Repo, branch)
	}
	return Start{}, err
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
	if ctx.Err() != nil || disk.Full(err) {
		return "", err
	}
	return "", fmt.Errorf("the repository %s has no branch, tag or commit %q (%w): push it and resume the thread, or start one with another ref", m.workspace.Repo, ref, err)
}

// commit returns nothing if the mirror does not have ref.
func (m mirror) commit(ctx context.Context, ref string) string {
	id, err := m.local.Output(ctx, "rev-parse", "--quiet", "--verify", "--end-of-options", ref+"^{commit}")
	if err != nil || !git.IsID(id) {
		return ""
	}
	return id
}
