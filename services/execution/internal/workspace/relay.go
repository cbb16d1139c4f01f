package workspace

import (
	"context"
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
	"github.com/belay-run/belay/services/execution/internal/origin"
)

// Relay lets git in a sandbox fetch, for the folder of a place, which need not exist yet. It adds
// to the guest what the keeper knows: where that folder is, and which others are closed.
func (k *Keeper) Relay(
	ctx context.Context, ref contracts.Ref, place wire.Place, guest origin.Guest,
) (*origin.Relay, error) {
	f, err := k.locate(ref, guest.Workspace, place, Means{})
	if err != nil {
		return nil, err
	}
	guest.Folder, guest.Show = f.path, k.user.Show
	guest.Closed = slices.Concat(guest.Closed, []string{k.data, f.path}, k.secrets(), k.config.Hide)
	if repo, _, found := gitdir.Enclosing(f.path); found && f.named {
		guest.Closed = append(guest.Closed, repo.Common)
	}
	return k.mirrors.Relay(ctx, guest)
}
