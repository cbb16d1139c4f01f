// Package workspace makes the folders that agents work in, and has them saved,
// restored and removed.
//
// Under the node's data folder it keeps:
//
//	workspaces/<project>/<name>   a checkout, or a folder that began empty
//	states/<project>/<name>       what the node knows of a folder
//	shadows/<project>/<name>      the git repository of the folder's worker
//	checkpoints/<project>/<name>  the checkpoints of a folder that a sender named
//	mirrors/<hash>                a copy of a repository, shared by its checkouts
//
// The node's own git only makes a clone. From then on, all git in the folder and in its
// shadow is run by a worker of package worktree, which has the rights of an agent.
package workspace

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/origin"
	"github.com/belay-run/belay/services/execution/internal/runas"
	"github.com/belay-run/belay/services/execution/internal/worktree"
)

const (
	workspaces  = "workspaces"
	states      = "states"
	shadows     = "shadows"
	checkpoints = "checkpoints"
	mirrors     = "mirrors"
)

// Keeper has the workspaces of one node. It is safe for concurrent use.
type Keeper struct {
	data, node string
	config     config.Execution
	mirrors    *origin.Mirrors
	locks      disk.Locks
	turns      turns
	user       *runas.User
	secrets    func() []string
}

// NewKeeper notes the git credentials that the node has now, in environ and in git's
// configuration, as agents may later write to the latter.
func NewKeeper(data, node string, cfg config.Execution, environ []string) *Keeper {
	k := &Keeper{data: disk.Resolved(data), node: node, config: cfg, secrets: func() []string { return nil }}
	k.mirrors = origin.New(filepath.Join(k.data, mirrors), node, cfg.Repositories, environ)
	return k
}

// FileName names a seat's files. The hash keeps names apart that differ only in
// case, as some file systems would not.
func FileName(seat wire.Seat) string {
	return fmt.Sprintf("%s-%.6x", seat.Thread, sha256.Sum256([]byte(seat.Key())))
}

// Means are what work on a folder takes.
type Means struct {
	// Store gets the checkpoints, unless the folder is a named one.
	Store  checkpoint.Store
	Launch Launcher
}

// Open returns the folder of a place, and makes it if the node does not have it.
func (k *Keeper) Open(ctx context.Context, ref contracts.Ref, ws contracts.Workspace, place wire.Place, means Means) (*Folder, error) {
	f, err := k.locate(ref, ws, place, means)
	if err == nil && ws.Repo != "" {
		f.origin, err = k.mirrors.Allow(ws)
	}
	if err != nil {
		return nil, err
	}
	err = f.use(ctx, func(s *session) error {
		if f.named {
			return f.openNamed(ctx, s, place.Checkpoint)
		}
		return f.openOwn(ctx, s, place.Checkpoint)
	})
	if err != nil {
		return nil, err
	}
	return f, nil
}

// locate works out where a workspace is.
func (k *Keeper) locate(ref contracts.Ref, ws contracts.Workspace, place wire.Place, means Means) (f *Folder, err error) {
	if no := ref.Check(); no != nil {
		return nil, no
	}
	name := FileName(wire.Seat{Ref: ref, Child: place.Owner})
	switch {
	case ws.Dir != "":
		name += ".dir" // The folder stays through all generations.
	case place.Generation > 0:
		name += "." + strconv.FormatUint(place.Generation, 10)
	}
	f = k.folder(ref, name, means)
	f.last.Checkpoint = place.Checkpoint
	if ws.Repo != "" {
		f.last.Branch = cmp.Or(strings.TrimPrefix(ws.Ref, "refs/heads/"), worktree.DefaultBranch)
	}
	if ws.Dir != "" {
		f.named, f.Store = true, k.kept(ref)
		f.path, err = k.allowDir(ws.Dir)
	}
	return f, err
}

func (k *Keeper) folder(ref contracts.Ref, name string, means Means) *Folder {
	return &Folder{keeper: k, ref: ref, Means: means, path: k.path(workspaces, ref, name), shadow: k.path(shadows, ref, name), stateFile: k.path(states, ref, name)}
}

// Kept opens the checkpoints of a thread whose workspace has Dir.
func (k *Keeper) Kept(ref contracts.Ref) checkpoint.Source {
	if no := ref.Check(); no != nil {
		return func(context.Context, string) (io.ReadCloser, error) { return nil, no }
	}
	return k.kept(ref).Open
}

func (k *Keeper) kept(ref contracts.Ref) checkpoint.Folder {
	return checkpoint.Folder(k.path(checkpoints, ref, FileName(wire.Seat{Ref: ref})))
}

// path lets an operator link any of the areas to another disk.
func (k *Keeper) path(area string, ref contracts.Ref, name string) string {
	return filepath.Join(disk.Resolved(filepath.Join(k.data, area, ref.Project)), name)
}

// explain adds the remedy for a full disk, which any step can meet.
func (k *Keeper) explain(err error) error {
	if disk.Full(err) {
		return fmt.Errorf("the disk of node %s is full (%w): free some space in %s, as archiving threads does, and resume the thread", k.node, err, k.data)
	}
	return err
}
