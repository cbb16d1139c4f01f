package workspace

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/git"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
)

// BaselineTimeout is the longest that a run waits for a named folder to be noted.
const BaselineTimeout = 5 * time.Second

var errTooLarge = fmt.Errorf("reading its files takes over %s: choose a smaller folder, or list the bulk in .gitignore", BaselineTimeout)

// openNamed opens a folder that a sender named. The agent can work there even if
// its changes cannot be tracked, so that is left for Checkpoint to report.
func (f *Folder) openNamed(ctx context.Context, known contracts.Checkpoint) error {
	s, _, err := f.shadow.load()
	if err == nil && s.Base != "" && s.Base == known.Base {
		_, err = f.catchUp(ctx, s, known)
		return err
	}
	if err == nil && s.Base == "" {
		s, err = f.noteBaseline(ctx)
	}
	if err != nil {
		f.unnoted = fmt.Errorf("changes in %s are not tracked, as its first state could not be noted: %w", f.path, err)
		return context.Cause(ctx)
	}
	f.prepared = &s.Checkpoint
	return nil
}

// noteBaseline commits the files as they are to a new shadow.
func (f *Folder) noteBaseline(ctx context.Context) (state, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, BaselineTimeout, errTooLarge)
	defer cancel()
	// Root does not borrow from a repository that an agent may have pointed anywhere.
	s, err := f.commitBaseline(ctx, f.keeper.user == nil)
	// Some repositories cannot be borrowed from: a partial clone, or one with SHA-256.
	if _, refused := errors.AsType[*git.Error](err); refused {
		s, err = f.commitBaseline(ctx, false)
	}
	if err != nil {
		return s, errors.Join(err, disk.RemoveAll(f.shadow.dir))
	}
	return s, nil
}

func (f *Folder) commitBaseline(ctx context.Context, borrow bool) (s state, err error) {
	if err := disk.RemoveAll(f.shadow.dir); err != nil {
		return s, err
	}
	repo, err := f.openShadow()
	if err != nil {
		return s, err
	}
	draft, err := f.shadow.draftIndex(ctx, repo, state{Tree: git.EmptyTree})
	if err != nil {
		return s, err
	}
	if borrow {
		if s.Top, err = f.seed(ctx, repo, draft); err != nil {
			return s, err
		}
	}
	if s.Tree, err = f.stage(ctx, repo, s, draft); err != nil {
		return s, err
	}
	if s.Base, err = commitTree(ctx, repo, s.Tree, "", "The folder as it was"); err != nil {
		return s, err
	}
	return s, f.shadow.advance(state{}, s, draft)
}

// seed fills the index with what the folder's own repository tracks in it, and returns
// that repository's work tree. Those files then need no copy, and count even if ignored.
func (f *Folder) seed(ctx context.Context, repo git.Runner, draft string) (top string, err error) {
	own, top, found := gitdir.Enclosing(f.path)
	if !found {
		return "", nil
	}
	listing, err := over(repo, top, f.path, filepath.Join(own.Own, "index")).Output(ctx, "ls-files", "-z", "--stage", "--full-name")
	if err != nil || listing == "" {
		return "", err
	}
	var entries strings.Builder
	for entry := range strings.SplitSeq(listing, "\x00") {
		// Of a file in conflict, any side will do to have it tracked.
		if info, name, ok := strings.Cut(entry, "\t"); ok {
			entries.WriteString(info[:len(info)-1] + "0\t" + name + "\x00")
		}
	}
	if err := f.shadow.borrow(own.Common); err != nil {
		return "", err
	}
	// What cannot be pinned stays merely borrowed.
	_ = gitdir.Pin(ctx, filepath.Join(own.Common, "objects"), f.shadow.file("objects"))
	repo = over(repo, top, f.path, draft)
	if err := repo.Pipe(ctx, io.Discard, entries.String(), "update-index", "-z", "--index-info"); err != nil {
		return "", err
	}
	return top, repo.Run(ctx, "update-index", "-q", "--ignore-submodules", "--refresh")
}
