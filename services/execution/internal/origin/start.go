package origin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/git"
	"github.com/belay-run/belay/services/execution/internal/disk"
)

// Start is where a checkout begins. It has no commit in an empty repository, and no
// branch if HEAD is detached.
type Start struct{ Commit, Branch string }

// startOf holds a workspace that has begun to its start, wherever the ref is now.
func (m *mirror) startOf(ctx context.Context, known contracts.Checkpoint) (at Start, err error) {
	ref := cmp.Or(m.workspace.Ref, "HEAD")
	branch := strings.TrimPrefix(ref, "refs/heads/")
	if ref == "HEAD" {
		branch = m.listing.head
	}
	tip := m.commit(ctx, "refs/heads/"+branch)
	unborn := ref == "HEAD" && m.listing.isEmpty()
	if tip != "" || unborn {
		at.Branch = branch
	}

	pinned := known != contracts.Checkpoint{}
	switch {
	case pinned && known.Start() == "":
		// It began while the repository was empty.
	case pinned:
		at.Commit, err = m.find(ctx, known.Start())
	case tip != "" || unborn:
		at.Commit = tip
	case ref != "HEAD":
		at.Commit, err = m.find(ctx, ref)
	case m.listing.ids["HEAD"] != "":
		at.Commit, err = m.find(ctx, m.listing.ids["HEAD"])
	default:
		err = fmt.Errorf("the repository %s has no default branch: give it one, or name a ref such as %s", m.workspace.Repo, m.listing.branches()[0])
	}
	return at, cmp.Or(err, context.Cause(ctx))
}

// find returns the commit of a tag or an id. It asks the source for what no branch
// or tag leads to, such as refs/pull/1/head.
func (m *mirror) find(ctx context.Context, ref string) (string, error) {
	if commit := m.commit(ctx, ref); commit != "" {
		return commit, nil
	}
	name, err := m.fetchOne(ctx, ref)
	if err == nil {
		if commit := m.commit(ctx, name); commit != "" {
			return commit, nil
		}
		err = errors.New("it is not a commit")
	}
	if ctx.Err() != nil || disk.Full(err) || noConnection.MatchString(err.Error()) {
		return "", m.explain(err)
	}
	return "", fmt.Errorf("the repository %s has no branch, tag or commit %q (%w): push it and resume the thread, or start one with another ref", m.workspace.Repo, ref, err)
}

// commit returns nothing if the mirror does not have ref.
func (m *mirror) commit(ctx context.Context, ref string) string {
	id, err := m.local.Output(ctx, "rev-parse", "--quiet", "--verify", "--end-of-options", ref+"^{commit}")
	if err != nil || !git.IsID(id) {
		return ""
	}
	return id
}
