package workspace

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/checkpoint"
	"github.com/belay-run/belay/pkg/git"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
	"github.com/belay-run/belay/services/execution/internal/origin"
)

// Folder is one seat's hold on a workspace. Several may have the same path, and
// share all that they know through its shadow.
type Folder struct {
	keeper *Keeper
	path   string
	shadow shadow
	store  checkpoint.Store
	// origin is nil unless the folder is a checkout.
	origin   *origin.Origin
	prepared *contracts.Checkpoint
	made     bool
	// unnoted is why a named folder has no base.
	unnoted error
	// shadowed says that the shadow has been seen to have a state.
	shadowed bool
}

// Path has no symbolic links.
func (f *Folder) Path() string { return f.path }

// Prepared returns what the journal must be told of the folder, if anything.
func (f *Folder) Prepared() *contracts.Checkpoint { return f.prepared }

// Made reports whether the node did not have the folder until it was opened.
func (f *Folder) Made() bool { return f.made }

// Setup returns the command that has yet to succeed in this checkout, if there is
// one, and the names of the node's variables that it gets.
func (f *Folder) Setup() (command string, passEnv []string) {
	if f.origin == nil || f.origin.Rule.Setup == "" {
		return "", nil
	}
	if _, err := os.Stat(f.shadow.file(setupDone)); err == nil {
		return "", nil
	}
	return f.origin.Rule.Setup, f.origin.Rule.PassEnv
}

const setupDone = "setup-done"

// SetupDone notes that the command has succeeded.
func (f *Folder) SetupDone() error {
	if f.origin == nil {
		return nil
	}
	return f.keeper.explain(os.WriteFile(f.shadow.file(setupDone), nil, 0o600))
}

// Checkpoint saves the files. If they are as in the latest checkpoint, it returns
// that with counts of zero, and stores nothing.
func (f *Folder) Checkpoint(ctx context.Context) (contracts.CheckpointTaken, error) {
	unlock, err := f.keeper.locks.Lock(ctx, f.shadow.dir)
	if err != nil {
		return contracts.CheckpointTaken{}, err
	}
	defer unlock()

	s, found, err := f.shadow.load()
	switch {
	case err != nil:
		return contracts.CheckpointTaken{}, err
	case !found && f.unnoted != nil:
		return contracts.CheckpointTaken{}, f.keeper.explain(f.unnoted)
	case !found && f.shadowed:
		// To go on would start a chain that has nothing to do with the journal's.
		return contracts.CheckpointTaken{}, fmt.Errorf("the node's record of the workspace is gone from %s: stop the thread, and its next run makes it again", f.shadow.dir)
	}
	taken, err := f.take(ctx, s)
	if err != nil {
		_ = gitdir.Sweep(f.shadow.dir) // It only frees space, and there may be no shadow yet.
		return contracts.CheckpointTaken{}, f.keeper.explain(err)
	}
	f.shadowed = found || taken.Commit != ""
	return taken, nil
}

func (f *Folder) take(ctx context.Context, s state) (contracts.CheckpointTaken, error) {
	same := contracts.CheckpointTaken{Checkpoint: s.Checkpoint}
	if exists, err := disk.IsFolder(f.path); !exists {
		return same, errors.Join(fmt.Errorf("the workspace %s is no longer a folder", f.path), err)
	}
	if s.Tree == git.EmptyTree && isEmpty(f.path) {
		return same, nil
	}
	defer os.RemoveAll(f.shadow.file("scratch"))
	repo, err := f.openShadow()
	if err != nil {
		return same, err
	}
	draft, err := f.shadow.draftIndex(ctx, repo, s)
	if err != nil {
		return same, err
	}
	next := s
	if next.Tree, err = f.stage(ctx, repo, s, draft); err != nil {
		return same, err
	}
	if next.Tree == s.Tree {
		return same, f.shadow.advance(s, s, draft)
	}
	next.Number++
	if next.Commit, err = commitTree(ctx, repo, next.Tree, s.tip(), fmt.Sprintf("Checkpoint %d", next.Number)); err != nil {
		return same, err
	}
	taken, err := f.upload(ctx, repo, s.tip(), next.Checkpoint)
	if err != nil {
		return same, err
	}
	return taken, f.shadow.advance(s, next, draft)
}

func (f *Folder) upload(ctx context.Context, repo git.Runner, parent string, c contracts.Checkpoint) (taken contracts.CheckpointTaken, err error) {
	bundle, err := os.Create(f.shadow.file("scratch/bundle"))
	if err != nil {
		return taken, err
	}
	defer bundle.Close()
	counts, err := checkpoint.Write(ctx, bundle, repo, parent, c.Commit)
	if err != nil {
		return taken, err
	}
	size, err := bundle.Seek(0, io.SeekCurrent)
	if err != nil {
		return taken, err
	}
	if err := f.store.Put(ctx, c.Commit, io.NewSectionReader(bundle, 0, size)); err != nil {
		return taken, fmt.Errorf("storing the checkpoint: %w", err)
	}
	return contracts.CheckpointTaken{Checkpoint: c, Files: counts.Files, Added: counts.Added, Removed: counts.Removed, Size: size}, nil
}

// Patch writes, for git apply, what changed between the checkpoint from and the
// latest one. An empty from stands for the base.
func (f *Folder) Patch(ctx context.Context, w io.Writer, from string) error {
	s, _, err := f.shadow.load()
	if err != nil {
		return err
	}
	return checkpoint.Patch(ctx, w, f.store.Open, contracts.Changes{From: from, Checkpoint: s.Checkpoint})
}

// openShadow makes the shadow's repository, or undoes any settings made in it.
func (f *Folder) openShadow() (git.Runner, error) {
	repo, err := git.Bare(f.shadow.dir)
	if err == nil && f.origin != nil {
		err = f.shadow.borrow(f.origin.Dir())
	}
	return repo, err
}

func isEmpty(dir string) bool {
	file, err := os.Open(dir)
	if err != nil {
		return false
	}
	defer file.Close()
	_, err = file.Readdirnames(1)
	return errors.Is(err, io.EOF)
}
