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
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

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
	user       *runas.User
	secrets    func() []string
	// occupied has the folders in which an agent is at work. Threads that know nothing of each
	// other can name the same one.
	occupied sync.Map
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
	// Denied, if set, returns the files that the latest worker cannot open. No checkpoint has them.
	Denied func() []string
	// Refresh, if set, comes before each task of a worker's, which may have started long ago.
	Refresh func(context.Context) error
}

// Open returns the folder of a place, and makes it if the node does not have it.
func (k *Keeper) Open(
	ctx context.Context, ref contracts.Ref, ws contracts.Workspace, place wire.Place, means Means,
) (*Folder, error) {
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
func (k *Keeper) locate(ref contracts.Ref, ws contracts.Workspace, place wire.Place, means Means) (*Folder, error) {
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
	f := k.folder(ref, name, means)
	f.last.Checkpoint = place.Checkpoint
	if ws.Repo != "" {
		f.last.Branch = cmp.Or(strings.TrimPrefix(ws.Ref, "refs/heads/"), worktree.DefaultBranch)
	}
	var err error
	if ws.Dir != "" {
		f.named, f.Store = true, k.kept(ref)
		f.path, err = k.allowDir(ws.Dir)
	}
	return f, err
}

func (k *Keeper) folder(ref contracts.Ref, name string, means Means) *Folder {
	return &Folder{
		keeper: k, ref: ref, Means: means,
		path: k.path(workspaces, ref, name), shadow: k.path(shadows, ref, name), stateFile: k.path(states, ref, name),
	}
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
		return fmt.Errorf("the disk of node %s is full (%w): "+
			"free some space in %s, as archiving threads does, and resume the thread", k.node, err, k.data)
	}
	return err
}

// allowDir returns a folder that a sender named, without symbolic links.
func (k *Keeper) allowDir(named string) (string, error) {
	dir, err := filepath.EvalSymlinks(named)
	if err != nil {
		return "", fmt.Errorf("the workspace is not on node %s (%w): create it, and resume the thread", k.node, err)
	}
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return "", fmt.Errorf("the workspace %s is not a folder", named)
	}
	for _, root := range k.config.WorkspaceRoots {
		if root, err := filepath.EvalSymlinks(root); err == nil {
			if _, ok := disk.Within(root, dir); ok {
				return dir, k.checkAccess(dir)
			}
		}
	}
	return "", fmt.Errorf("the workspace %s is outside node %s's execution.workspace_roots [%s]: "+
		"add it there, or choose another folder", dir, k.node, strings.Join(k.config.WorkspaceRoots, ", "))
}

// Confine says who the agents are, if not the node's user, and where Belay's secrets
// are. No workspace may lie among those, and no checkpoint has them. Call it first.
func (k *Keeper) Confine(user *runas.User, secrets func() []string) {
	k.user, k.secrets = user, secrets
}

// checkAccess refuses a named folder that is Belay's own, or closed to the agents.
func (k *Keeper) checkAccess(dir string) error {
	for _, secret := range k.secrets() {
		if _, inside := disk.Within(disk.Resolved(secret), dir); inside {
			return fmt.Errorf("the workspace %s lies in %s, which holds Belay's secrets on node %s: "+
				"choose another folder, or keep Belay's files elsewhere", dir, secret, k.node)
		}
	}
	if slices.ContainsFunc(k.config.Hide, func(path string) bool { return disk.Resolved(path) == dir }) {
		return fmt.Errorf("the workspace %s is in node %s's execution.hide: "+
			"take it out, or choose another folder", dir, k.node)
	}
	if k.user == nil {
		return nil
	}
	if err := k.user.Do(func() error { return readable(dir + "/.") }); err != nil {
		return fmt.Errorf("the workspace %s is closed to user %s, whom node %s runs agents as (%w): "+
			"give it to that user, and resume the thread", dir, k.user.Name, k.node, err)
	}
	return nil
}

// hiddenIn returns what agents are not to see in dir.
func (k *Keeper) hiddenIn(dir string, denied func() []string) (paths []string) {
	all := slices.Concat([]string{k.data}, k.secrets(), k.config.Hide)
	if denied != nil {
		all = append(all, denied()...)
	}
	for _, path := range all {
		if name, inside := disk.Within(dir, disk.Resolved(path)); inside && name != "." {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}

// readable goes by the rights that [runas.User.Do] sets, which plain access ignores.
func readable(path string) error {
	return unix.Faccessat(unix.AT_FDCWD, path, unix.R_OK, unix.AT_EACCESS)
}

// giveToAgents gives a folder in one of the node's areas to the agents' user, unless that has been done.
func (k *Keeper) giveToAgents(area, dir string) error {
	if k.user == nil {
		return nil
	}
	if err := k.user.Admit(filepath.Join(k.data, area), filepath.Dir(dir)); err != nil {
		return err
	}
	if info, err := os.Lstat(dir); err != nil || k.user.Owns(info) {
		return err
	}
	return k.user.Give(dir)
}

// Occupy keeps any thread from rewinding the folder, until release is called.
func (f *Folder) Occupy() (release func()) {
	f.keeper.occupied.Store(f, nil)
	return func() { f.keeper.occupied.Delete(f) }
}

// conflictWith names a thread whose agent is at work in a named folder, above it or below it.
func (k *Keeper) conflictWith(asker *Folder) string {
	for key := range k.occupied.Range {
		f := key.(*Folder)
		_, below := disk.Within(asker.path, f.path)
		_, above := disk.Within(f.path, asker.path)
		if f.named && asker.named && (below || above) {
			if f.ref.Project != asker.ref.Project {
				return "a thread of another project"
			}
			return "thread " + f.ref.Thread
		}
	}
	return ""
}

// ErrKept is in the error for a folder that was not removed, as its work may be nowhere else.
var ErrKept = errors.New("the folder is kept")

// nameForm takes apart the name of a folder: the seat's FileName, which starts with
// the thread, the generation, and what marks a named folder.
var nameForm = regexp.MustCompile(`^((.+)-[0-9a-f]{12})(?:\.(\d+))?(\.dir)?$`)

// Discard removes what d names. It may be repeated. Unless d says otherwise, it first
// looks at each folder once more, as a person may have worked there since it was saved.
func (k *Keeper) Discard(ctx context.Context, seat wire.Seat, d wire.Discard, means Means) error {
	if no := seat.Ref.Check(); no != nil {
		return no
	}
	var names []string
	for _, area := range []string{workspaces, states, shadows, checkpoints} {
		entries, err := os.ReadDir(k.path(area, seat.Ref, ""))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		for _, entry := range entries {
			if name := strings.TrimSuffix(entry.Name(), ".new"); discarded(name, seat, d) && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	var errs []error
	for _, name := range names {
		f := k.folder(seat.Ref, name, means)
		errs = append(errs, f.use(ctx, func(s *session) error {
			if !d.Force && !d.Deleted {
				if err := s.checkSaved(ctx); err != nil {
					return fmt.Errorf("%w: %s: %w", ErrKept, f.path, err)
				}
			}
			if d.Deleted {
				if err := disk.RemoveAll(k.path(checkpoints, seat.Ref, name)); err != nil {
					return err
				}
			}
			return errors.Join(s.close(), f.remove())
		}))
	}
	return errors.Join(errs...)
}

func discarded(name string, seat wire.Seat, d wire.Discard) bool {
	parts := nameForm.FindStringSubmatch(name)
	if parts == nil {
		return false
	}
	own := parts[1] == FileName(seat)
	if d.Deleted {
		return own || seat.Child == "" && parts[2] == seat.Thread
	}
	generation, _ := strconv.ParseUint(parts[3], 10, 64) // The first has no number.
	return own && parts[4] != ".dir" && generation < d.Before
}

// checkSaved fails unless all that git would keep of the folder can be read from the store.
func (s *session) checkSaved(ctx context.Context) error {
	exists, err := disk.IsFolder(s.folder.path)
	if !exists || s.Phase != complete || s.isBlank() {
		return err
	}
	saved, err := s.survey(ctx, false)
	switch {
	case err != nil:
		return err
	case saved.Header.Commit != "":
		return errors.New("it has changed since its last checkpoint")
	case saved.Omitted != "":
		return errors.New(saved.Omitted)
	}
	return checkpoint.Check(ctx, s.folder.Store.Open, s.Checkpoint)
}
