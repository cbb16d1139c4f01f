package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/git"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/worktree"
)

// session is the work on a folder while its lock is held. It starts a worker when it
// first needs one, so an empty folder costs no process.
type session struct {
	folder *Folder
	state
	// found is false if the state is only what the Folder remembers.
	found bool
	// opened is set once the folder's worker has been told of this session.
	opened bool
}

func (s *session) worker(ctx context.Context) (_ *worker, err error) {
	f, k := s.folder, s.folder.keeper
	if s.opened {
		return f.worker, nil
	}
	if err := os.MkdirAll(f.shadow, 0o700); err != nil {
		return nil, err
	}
	if err := k.handOver(shadows, f.shadow); err != nil {
		return nil, err
	}
	task := worktree.Folder{
		Path: f.path, Top: cmp.Or(s.Top, f.path), Shadow: f.shadow, Named: f.named, Began: s.Start(), Branch: s.Branch,
		Hidden: k.hiddenIn(f.path), Limit: int64(k.config.MaxCheckpoint),
	}
	// One that has waited for this session may have been killed meanwhile.
	if f.worker == nil || !f.worker.stillSees(f.path, f.shadow) || f.worker.Open(ctx, task) != nil {
		if err := s.close(); err != nil {
			return nil, err
		}
		if f.worker, err = startWorker(ctx, f.Launch, f.path, f.shadow); err != nil {
			return nil, err
		}
		if err := f.worker.Open(ctx, task); err != nil {
			return nil, err
		}
	}
	s.opened = true
	return f.worker, nil
}

// close ends the worker, if there is one.
func (s *session) close() error {
	w := s.folder.worker
	s.folder.worker, s.opened = nil, false
	return w.end()
}

// keep makes the session's state the folder's.
func (s *session) keep() error {
	if err := s.write(s.folder.stateFile); err != nil {
		return err
	}
	s.folder.last, s.found = s.state, true
	return nil
}

// begin has the worker check the folder out, or note it.
func (s *session) begin(ctx context.Context) error {
	worker, err := s.worker(ctx)
	if err != nil {
		return err
	}
	began, err := worker.Begin(ctx)
	if err != nil {
		return err
	}
	s.First = began.First
	if s.folder.named {
		s.Top, s.Base = began.Top, began.Began
	}
	return checkIDs(began.First, began.Began)
}

// checkIDs keeps a worker that a filter has tampered with from naming other objects of the store.
func checkIDs(ids ...string) error {
	for _, id := range ids {
		if id != "" && !git.IsID(id) {
			return fmt.Errorf("git's worker gave %.80q for an id", id)
		}
	}
	return nil
}

// isBlank reports whether the folder is empty, as it began.
func (s *session) isBlank() bool { return s.Commit == "" && s.Base == "" && isEmpty(s.folder.path) }

func isEmpty(path string) bool {
	// It runs twice in each turn. O_NONBLOCK spares the calls with which Go would set and clear it.
	dir, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer dir.Close()
	_, err = dir.Readdirnames(1)
	return errors.Is(err, io.EOF)
}

// withChain repeats a request for which the shadow first needs a checkpoint from the store.
func (s *session) withChain(ctx context.Context, c contracts.Checkpoint, request func() error) error {
	err := request()
	if !errors.Is(err, worktree.ErrNotLoaded) || c.Commit == "" {
		return err
	}
	pack, err := checkpoint.NewPack(s.folder.keeper.data, git.FormatOf(c.Commit))
	if err != nil {
		return err
	}
	defer pack.Close()
	if _, err := checkpoint.Gather(ctx, pack, s.folder.Store.Open, contracts.Changes{Checkpoint: c}); err != nil {
		return errors.Join(worktree.ErrNotLoaded, err)
	}
	joined, err := pack.Finish()
	if err != nil {
		return err
	}
	if err := s.folder.worker.Load(ctx, joined); err != nil {
		return err
	}
	return request()
}

// longestChain bounds how many checkpoints a diff or a restore has to read.
const longestChain = 200

// survey has the worker make a checkpoint, which is not stored yet. If whole is set, it
// needs no earlier one, and is made even if nothing has changed.
func (s *session) survey(ctx context.Context, whole bool) (saved worktree.Saved, err error) {
	if exists, err := disk.IsFolder(s.folder.path); !exists {
		return saved, errors.Join(fmt.Errorf("the workspace %s is no longer a folder", s.folder.path), err)
	}
	worker, err := s.worker(ctx)
	if err != nil {
		return saved, err
	}
	request := worktree.SaveRequest{Since: s.local(s.Checkpoint), Header: checkpoint.Header{Parent: s.Commit, Whole: whole || s.Commit == "" || s.Number%longestChain == 0}, Always: whole}
	ask := func() (err error) {
		saved, err = worker.Save(ctx, request)
		return err
	}
	err = s.withChain(ctx, s.Checkpoint, ask)
	// The folder is all that is left of its past, and is worth saving all the more.
	if errors.Is(err, worktree.ErrNotLoaded) && !disk.Full(err) {
		request.Since, request.Header.Whole, request.Always = contracts.Checkpoint{}, true, s.Commit != ""
		err = ask()
	}
	return saved, cmp.Or(err, checkIDs(saved.Header.Commit, saved.Base))
}

// save stores a checkpoint if the folder has changed, and reads it back.
func (s *session) save(ctx context.Context, verify Verify) (contracts.CheckpointTaken, error) {
	store := s.folder.Store
	saved, err := s.survey(ctx, s.folder.verifier.findsDamage(ctx, verify, store.Open, s.Checkpoint))
	taken := contracts.CheckpointTaken{Checkpoint: s.Checkpoint, Omitted: contracts.Abridge(saved.Omitted, contracts.MaxReason/2)}
	if err != nil || saved.Header.Commit == "" {
		return taken, err
	}

	content := &counted{Reader: io.MultiReader(strings.NewReader(saved.Header.String()), s.folder.worker.Pack(ctx))}
	if err := store.Put(ctx, saved.Header.Commit, content); err != nil {
		return taken, fmt.Errorf("storing the checkpoint: %w", err)
	}
	if _, err := checkpoint.CheckLink(ctx, store.Open, saved.Header.Commit); err != nil {
		return taken, err
	}
	next := contracts.Checkpoint{Base: saved.Base, Commit: saved.Header.Commit, Number: s.Number + 1}
	if next.Base != s.Start() {
		next.Began = s.Start()
	}
	s.Checkpoint = next
	taken.Checkpoint, taken.Files, taken.Added, taken.Removed, taken.Size = next, saved.Files, saved.Added, saved.Removed, content.size
	return taken, s.keep()
}

// restore gives the folder the content of a checkpoint, and names what it could not.
func (s *session) restore(ctx context.Context, request worktree.RestoreRequest) (inexact string, err error) {
	worker, err := s.worker(ctx)
	if err != nil {
		return "", err
	}
	target := request.Target
	request.Target = s.local(target)
	ask := func() (err error) {
		inexact, err = worker.Restore(ctx, request)
		return err
	}
	err = s.withChain(ctx, target, ask)
	if errors.Is(err, worktree.ErrNotLoaded) && target.Commit == "" {
		request.Target = target // Without its first state, the base has to do.
		err = ask()
	}
	if err != nil {
		return "", fmt.Errorf("restoring checkpoint %d: %w", target.Number, err)
	}
	return contracts.Abridge(inexact, contracts.MaxReason/2), nil
}
