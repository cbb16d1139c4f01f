package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/git"
	"github.com/belay-run/belay/internal/wire"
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
	if f.Refresh != nil {
		if err := f.Refresh(ctx); err != nil {
			return nil, err
		}
	}
	if err := os.MkdirAll(f.shadow, 0o700); err != nil {
		return nil, err
	}
	if err := k.giveToAgents(shadows, f.shadow); err != nil {
		return nil, err
	}
	task := worktree.Folder{
		Path: f.path, Top: cmp.Or(s.Top, f.path), Shadow: f.shadow, Named: f.named, Began: s.Start(), Branch: s.Branch,
		Limit: int64(k.config.MaxCheckpoint),
	}
	open := func() error {
		task.Hidden = k.hiddenIn(f.path, f.Denied)
		return f.worker.Open(ctx, task)
	}
	// One that has waited for this session may have been killed meanwhile.
	if f.worker == nil || !f.worker.stillSees(f.path, f.shadow) || open() != nil {
		if err := s.close(); err != nil {
			return nil, err
		}
		if f.worker, err = startWorker(ctx, f.Launch, f.path, f.shadow); err != nil {
			return nil, err
		}
		if err := open(); err != nil {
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
	if w == nil {
		return nil
	}
	_ = w.Close() // It is killed all the same.
	return w.stop()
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
	header := checkpoint.Header{Parent: s.Commit, Whole: whole || s.Commit == "" || s.Number%longestChain == 0}
	request := worktree.SaveRequest{Since: s.local(s.Checkpoint), Header: header, Always: whole}
	ask := func() (err error) {
		saved, err = worker.Save(ctx, request)
		return err
	}
	err = s.withChain(ctx, s.Checkpoint, ask)
	// The earlier checkpoints cannot be read, so the folder is the only copy. Save all of it afresh.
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
	taken := contracts.CheckpointTaken{Checkpoint: s.Checkpoint}
	taken.Omitted = contracts.Abridge(saved.Omitted, contracts.MaxReason/2)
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
	taken.Checkpoint, taken.Size = next, content.size
	taken.Files, taken.Added, taken.Removed = saved.Files, saved.Added, saved.Removed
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

// Do saves a folder and reads that back, and then rewinds it if the chore says so.
// It may be repeated.
func (k *Keeper) Do(ctx context.Context, ref contracts.Ref, c wire.Chore, means Means) wire.ChoreDone {
	done := wire.ChoreDone{ID: c.ID}
	f, err := k.locate(ref, c.Workspace, c.Place, means)
	if err == nil {
		err = f.use(ctx, func(s *session) error { return s.do(ctx, c, &done) })
	}
	if err != nil {
		done.Error = Reason(err)
	}
	return done
}

// Reason makes an error fit for the journal.
func Reason(err error) string {
	return contracts.Abridge(strings.ToValidUTF8(err.Error(), "\uFFFD"), contracts.MaxReason/2)
}

func (s *session) do(ctx context.Context, c wire.Chore, done *wire.ChoreDone) error {
	f := s.folder
	exists, err := disk.IsFolder(f.path)
	switch {
	case err != nil:
		return err
	case f.named && (!f.isNoted(s) || s.Base != c.Place.Checkpoint.Base):
		return fmt.Errorf("node %s does not track the changes in %s: "+
			"the thread's next run begins to, or says why it cannot", f.keeper.node, f.path)
	// No agent has been in a folder that is not complete.
	case !exists || s.Phase != complete:
		done.Gone = true
		return f.remove()
	case s.Rewind != nil && s.Rewind.ID == c.ID && s.Rewind.Rewound != nil:
		*done = *s.Rewind
		return nil
	}
	s.follow(c.Place.Checkpoint)

	began := time.Now()
	blank := s.isBlank() && (c.Rewind == nil || c.Rewind.Commit == "")
	taken := contracts.CheckpointTaken{Checkpoint: s.Checkpoint}
	if !blank {
		if taken, err = s.save(ctx, Always); err != nil {
			return err
		}
	}
	done.Saved = &taken
	switch {
	case c.Rewind == nil:
		return nil
	case s.Rewind != nil && s.Rewind.ID == c.ID: // It was cut short, and the folder is half rewound.
		done.Saved = s.Rewind.Saved
	default:
		if other := f.keeper.conflictWith(f); other != "" {
			return fmt.Errorf("the agent of %s is at work in that folder: wait for its run to end, or stop it", other)
		}
		s.RewindBegan = began
	}
	if !blank {
		if done.Inexact, err = s.rewind(ctx, *c.Rewind, *done); err != nil {
			return err
		}
	}
	number := s.Number + 1
	s.Checkpoint = *c.Rewind
	s.Number = number
	finished := *done
	finished.Rewound = new(s.Checkpoint)
	s.Rewind = &finished
	if err := s.keep(); err != nil {
		return err
	}
	*done = finished
	return nil
}

// rollbackTime is how long a rewind that has run out of time has to take itself back.
const rollbackTime = time.Minute

// rewind follows a save. If it fails on the way, it takes the folder back to what that saved.
func (s *session) rewind(ctx context.Context, target contracts.Checkpoint, saved wire.ChoreDone) (string, error) {
	if err := checkpoint.Check(ctx, s.folder.Store.Open, target); err != nil {
		return "", err
	}
	s.Rewind = &saved
	if err := s.keep(); err != nil {
		return "", err
	}
	inexact, err := s.restore(ctx, worktree.RestoreRequest{Target: target, Mode: worktree.Rewind, Began: s.RewindBegan})
	if err == nil {
		return inexact, nil
	}
	stuck := s.close()
	// Only a rewind that has timed out gets time to roll back. A cancelled one is ordered again, and goes on.
	if errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
		var cancel context.CancelFunc
		ctx, cancel = awake.WithTimeout(context.WithoutCancel(ctx), rollbackTime)
		defer cancel()
	}
	stuck = cmp.Or(stuck, context.Cause(ctx))
	if stuck == nil {
		_, stuck = s.save(ctx, Never)
	}
	if stuck == nil {
		_, stuck = s.restore(ctx, worktree.RestoreRequest{Target: saved.Saved.Checkpoint, Mode: worktree.Rewind})
	}
	if stuck != nil {
		const text = "the files may be partly rewound, and checkpoint %d has them as they were: %w"
		return "", errors.Join(err, fmt.Errorf(text, saved.Saved.Number, stuck))
	}
	return "", err
}

// Verify says whether a save first reads back the checkpoints that it would rest on. If
// any of them is damaged, the folder is saved afresh.
type Verify int

const (
	// Never is for a save that someone is waiting for, and that another will follow.
	Never Verify = iota
	// WhenDue is every time for a short chain. A longer one is read less often, so that
	// a save reads no more than its share on average.
	WhenDue
	// Always is for a folder that may be given up.
	Always
)

// A save's share of a chain.
const (
	shareOfLinks = 16
	shareOfBytes = 8 << 20
)

// verifier remembers when a folder's chain is due to be read back.
type verifier struct{ savesToSkip int64 }

func (v *verifier) findsDamage(ctx context.Context, when Verify, open checkpoint.Source, c contracts.Checkpoint) bool {
	if when == Never {
		return false
	}
	v.savesToSkip--
	if when == WhenDue && v.savesToSkip >= 0 {
		return false
	}
	var (
		links int64
		read  counted
	)
	err := checkpoint.Check(ctx, func(ctx context.Context, commit string) (io.ReadCloser, error) {
		link, err := open(ctx, commit)
		links, read.Reader = links+1, link
		return struct {
			io.Reader
			io.Closer
		}{&read, link}, err
	}, c)
	v.savesToSkip = 0
	if err == nil {
		v.savesToSkip = max(links/shareOfLinks, read.size/shareOfBytes)
	}
	return err != nil
}

type counted struct {
	io.Reader
	size int64
}

func (c *counted) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.size += int64(n)
	return n, err
}

// Launcher starts this program as a worker of package worktree, where an agent's code
// may run, in the folder dir and with shadow in sight. Stop ends all its processes.
type Launcher func(ctx context.Context, dir, shadow string) (
	stdin io.WriteCloser, stdout io.Reader, stop func() error, err error,
)

// worker is one that is running.
type worker struct {
	*worktree.Client
	stop func() error
	// sees are the folder and the shadow that it was started with.
	sees []os.FileInfo
}

func startWorker(ctx context.Context, launch Launcher, dir, shadow string) (*worker, error) {
	sees := identify(dir, shadow)
	stdin, stdout, stop, err := launch(ctx, dir, shadow)
	if err != nil {
		return nil, fmt.Errorf("starting git: %w", err)
	}
	return &worker{worktree.Connect(stdin, stdout), stop, sees}, nil
}

func identify(paths ...string) (infos []os.FileInfo) {
	for _, path := range paths {
		info, _ := os.Stat(path) // Nothing is the same file as nil.
		infos = append(infos, info)
	}
	return infos
}

// stillSees is false if either has been made anew, as the worker's mounts then lead to the old one.
func (w *worker) stillSees(dir, shadow string) bool {
	return slices.EqualFunc(w.sees, identify(dir, shadow), os.SameFile)
}
