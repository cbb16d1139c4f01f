// Package workspace makes the folders that agents work in, and saves their files.
//
// Under the node's data folder it keeps:
//
//	workspaces/<project>/<name>   a checkout, or a folder that began empty
//	shadows/<project>/<name>      the git repository and index that track a folder
//	checkpoints/<project>/<name>  the checkpoints of a folder that a sender named
//	mirrors/<hash>                a copy of a repository, shared by its checkouts
//
// Once an agent has been in a folder, git never again runs with that folder's own
// repository, so it never reads the hooks or settings that are there.
package workspace

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"path/filepath"
	"strconv"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/checkpoint"
	"github.com/belay-run/belay/pkg/config"
	"github.com/belay-run/belay/pkg/wire"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/origin"
	"github.com/belay-run/belay/services/execution/internal/runas"
)

const (
	workspaces  = "workspaces"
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

// Open returns the folder of a place, and makes it if the node does not have it.
// Its checkpoints go to store, unless ws has Dir.
func (k *Keeper) Open(ctx context.Context, ref contracts.Ref, ws contracts.Workspace, place wire.Place, store checkpoint.Store) (*Folder, error) {
	f, err := k.locate(ref, ws, place, store)
	if err != nil {
		return nil, err
	}
	unlock, err := k.locks.Lock(ctx, f.shadow.dir)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if ws.Dir != "" {
		err = f.openNamed(ctx, place.Checkpoint)
	} else {
		err = f.openOwn(ctx, place.Checkpoint)
	}
	if err == nil && f.unnoted == nil {
		_, f.shadowed, err = f.shadow.load()
	}
	if err != nil {
		return nil, k.explain(err)
	}
	return f, nil
}

// locate works out where a workspace is, if the node allows it.
func (k *Keeper) locate(ref contracts.Ref, ws contracts.Workspace, place wire.Place, store checkpoint.Store) (f *Folder, err error) {
	if no := ref.Check(); no != nil {
		return nil, no
	}
	f = &Folder{keeper: k, store: store}
	name := FileName(wire.Seat{Ref: ref, Child: place.Owner})
	if ws.Dir != "" {
		// The folder stays through all generations, and so does its shadow.
		f.shadow.dir, f.store = k.path(shadows, ref, name+".dir"), k.kept(ref)
		f.path, err = k.allowDir(ws.Dir)
		return f, err
	}
	if place.Generation > 0 {
		name += "." + strconv.FormatUint(place.Generation, 10)
	}
	f.path, f.shadow.dir = k.path(workspaces, ref, name), k.path(shadows, ref, name)
	if ws.Repo != "" {
		f.origin, err = k.mirrors.Allow(ws)
	}
	return f, err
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
