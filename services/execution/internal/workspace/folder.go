package workspace

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/git"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
	"github.com/belay-run/belay/services/execution/internal/origin"
	"github.com/belay-run/belay/services/execution/internal/preview"
	"github.com/belay-run/belay/services/execution/internal/worktree"
)

// Folder is one seat's hold on a workspace. Several may have the same path, and
// share all that they know through its state.
type Folder struct {
	Means
	keeper                  *Keeper
	ref                     contracts.Ref
	path, shadow, stateFile string
	named                   bool
	// origin is nil unless the folder was opened as a checkout.
	origin *origin.Origin

	// busy guards these four. Last stands in for a state that is not on the disk.
	busy     sync.Mutex
	last     state
	verifier verifier
	worker   *worker
	// migrated is set once the shadow is known to have no state of format 1.
	migrated bool

	prepared *contracts.Checkpoint
	made     bool
	// unnoted is why a named folder has no base.
	unnoted error
}

// Path has no symbolic links.
func (f *Folder) Path() string { return f.path }

// Prepared returns what the journal must be told of the folder, if anything.
func (f *Folder) Prepared() *contracts.Checkpoint { return f.prepared }

// Made reports whether the node did not have the folder until it was opened.
func (f *Folder) Made() bool { return f.made }

// use calls work with the folder's lock and its state, and ends the worker afterwards.
func (f *Folder) use(ctx context.Context, work func(*session) error) error {
	return f.useWarm(ctx, func(s *session) error { return errors.Join(work(s), s.close()) })
}

// useWarm leaves the worker running, unless the work has failed.
func (f *Folder) useWarm(ctx context.Context, work func(*session) error) error {
	unlock, err := f.keeper.locks.Lock(ctx, f.shadow)
	if err != nil {
		return err
	}
	defer unlock()
	f.busy.Lock()
	defer f.busy.Unlock()

	s := &session{folder: f}
	s.state, s.found, err = readState(f.stateFile)
	if err == nil && !s.found && !f.migrated {
		s.state, s.found, err = f.migrate(ctx)
		f.migrated = err == nil && !s.found
	}
	if err != nil {
		return f.keeper.explain(err)
	}
	if !s.found {
		s.state = f.last
	}
	if err = work(s); err != nil {
		err = errors.Join(err, s.close())
	}
	return f.keeper.explain(err)
}

// pin gives the shadow links to the objects of the commit that the folder began with, so
// that they outlast whatever becomes of its repository. It must come before any worker.
func (f *Folder) pin(ctx context.Context, objects string) {
	_ = gitdir.Pin(ctx, objects, filepath.Join(f.shadow, "objects")) // Without them, the worker reads the repository's.
}

// pinMirror is pin for a mirror's objects. Other threads have those too, so a shadow whose
// worker could write to them gets copies.
func (f *Folder) pinMirror(ctx context.Context, objects string) {
	if f.keeper.user != nil {
		f.pin(ctx, objects)
		return
	}
	_ = gitdir.Copy(ctx, objects, filepath.Join(f.shadow, "objects")) // As in pin.
}

// leaveMirror ends the hard links that an earlier release made from a checkout and its shadow to the mirror.
func (f *Folder) leaveMirror(ctx context.Context) error {
	if f.origin == nil || f.keeper.user != nil {
		return nil
	}
	objects := filepath.Join(f.origin.Dir(), "objects")
	for dir, name := range map[string]string{f.path: ".git/objects", f.shadow: "objects"} {
		if err := gitdir.Unlink(ctx, objects, dir, name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// SetUp completes a new folder. It has run carry out the setup command, if there is one
// that has yet to succeed, and then restores the checkpoint that the folder is to have.
// It names what it could not make as the checkpoint has it.
func (f *Folder) SetUp(ctx context.Context, run func(command string, passEnv []string) error) (string, error) {
	var due bool
	var inexact string
	err := f.use(ctx, func(s *session) (err error) {
		due = f.origin != nil && f.origin.Rule.Setup != "" && !s.SetUp
		if due && s.Phase == restoring {
			_, err = s.restore(ctx, worktree.RestoreRequest{Target: s.Checkpoint, Mode: worktree.BeforeSetup})
		}
		return err
	})
	if err == nil && due {
		err = run(f.origin.Rule.Setup, f.origin.Rule.PassEnv)
	}
	if err != nil {
		return "", err
	}
	// Only now are the filters and the submodules there that the checkpoint counts on.
	err = f.use(ctx, func(s *session) (err error) {
		if !due && s.Phase != restoring {
			return nil
		}
		if s.Phase == restoring {
			inexact, err = s.restore(ctx, worktree.RestoreRequest{Target: s.Checkpoint, Mode: worktree.Fresh})
			if err != nil {
				return err
			}
		}
		s.Phase, s.SetUp = complete, s.SetUp || due
		return s.keep()
	})
	return inexact, err
}

// Checkpoint saves the folder. If that is as in the latest checkpoint, it returns that
// with counts of zero, and stores nothing. Its worker stays for the next, until [Folder.Rest].
func (f *Folder) Checkpoint(ctx context.Context, verify Verify) (taken contracts.CheckpointTaken, err error) {
	err = f.useWarm(ctx, func(s *session) (err error) {
		switch {
		case !s.found && f.unnoted != nil:
			return f.unnoted
		case s.Phase != complete, s.isBlank():
			taken.Checkpoint = s.Checkpoint
		default:
			taken, err = s.save(ctx, verify)
		}
		return err
	})
	if err != nil {
		return contracts.CheckpointTaken{}, err
	}
	return taken, nil
}

// Rest ends the worker that a checkpoint has left running. It does not wait for other seats.
func (f *Folder) Rest() error {
	f.busy.Lock()
	defer f.busy.Unlock()
	return (&session{folder: f}).close()
}

// Patch writes some of the folder's changes, for git apply.
func (f *Folder) Patch(ctx context.Context, w io.Writer, changes contracts.Changes) error {
	return checkpoint.Patch(ctx, w, f.Store.Open, changes)
}

// Rule returns the entry of execution.repositories that allows a checkout. For any
// other folder, it is empty.
func (f *Folder) Rule() config.Repository {
	if f.origin == nil {
		return config.Repository{}
	}
	return f.origin.Rule
}

// peekWithin bounds a peek, for which an agent's further output waits.
const peekWithin = 10 * time.Second

// Peek says what is at some absolute paths, and may read those in the folder plans too.
// The worker does the reading, so it gets nothing that an agent could not. It stays
// for the next, until [Folder.Rest].
func (f *Folder) Peek(ctx context.Context, paths []string, plans string) (files []preview.File, err error) {
	ctx, cancel := awake.WithTimeoutCause(ctx, peekWithin, fmt.Errorf("it took more than %s", peekWithin))
	defer cancel()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx) // A failed session would cost the next checkpoint its worker.
	}
	err = f.useWarm(ctx, func(s *session) error {
		worker, err := s.worker(ctx)
		if err == nil {
			files, err = worker.Peek(ctx, worktree.PeekRequest{Paths: paths, Plans: plans})
		}
		return err
	})
	return files, err
}

// openOwn opens a folder that belongs to Belay. Known is the journal's checkpoint.
func (f *Folder) openOwn(ctx context.Context, s *session, known contracts.Checkpoint) error {
	exists, err := disk.IsFolder(f.path)
	if err != nil {
		return err
	}
	f.made = !exists || s.Phase == making
	if f.made {
		err = f.create(ctx, s, known)
	} else {
		err = f.reopen(ctx, s, known)
	}
	if err != nil {
		return err
	}
	if s.Start() != known.Start() || f.made && (f.origin != nil || known.Commit != "") {
		f.prepared = new(s.Checkpoint)
	}
	return f.keeper.giveToAgents(workspaces, f.path)
}

// create makes the folder as the workspace began. [Folder.SetUp] does the rest.
func (f *Folder) create(ctx context.Context, s *session, known contracts.Checkpoint) (err error) {
	if err := f.remove(); err != nil {
		return err
	}
	s.state = state{Checkpoint: known}
	if f.origin == nil && known.Commit == "" {
		f.last = s.state
		return os.MkdirAll(f.path, 0o700)
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.close(), f.remove())
		}
	}()
	s.Phase = making
	if err := s.keep(); err != nil {
		return err
	}
	if err := os.MkdirAll(f.path, 0o700); err != nil {
		return err
	}
	if f.origin != nil {
		if err := f.checkOut(ctx, s); err != nil {
			return err
		}
	}
	s.Phase = complete
	if known.Commit != "" {
		s.Phase = restoring
	}
	return s.keep()
}

func (f *Folder) checkOut(ctx context.Context, s *session) error {
	start, err := f.origin.Clone(ctx, f.path, s.Checkpoint)
	if err != nil {
		return err
	}
	s.Branch = start.Branch
	if s.Start() == "" {
		s.Base = start.Commit
	}
	if f.keeper.user == nil {
		f.pin(ctx, filepath.Join(f.path, ".git", "objects")) // No agent has been there yet.
	} else {
		f.pinMirror(ctx, filepath.Join(f.origin.Dir(), "objects"))
	}
	if err := f.keeper.giveToAgents(workspaces, f.path); err != nil {
		return err
	}
	return s.begin(ctx)
}

// reopen leaves the files alone, and mends what is around them.
func (f *Folder) reopen(ctx context.Context, s *session, known contracts.Checkpoint) error {
	had := s.state
	s.follow(known)
	shadowed, err := disk.IsFolder(f.shadow)
	if err == nil {
		err = f.leaveMirror(ctx)
	}
	if err != nil {
		return err
	}
	if f.origin != nil && (!s.found || !shadowed || s.Start() != had.Start()) {
		start, err := f.origin.Fetch(ctx, s.Checkpoint)
		if err != nil {
			return err
		}
		if s.Start() == "" {
			s.Base = start.Commit
		}
		if err := disk.RemoveAll(f.shadow); err != nil {
			return err
		}
		s.First = ""
		f.pinMirror(ctx, filepath.Join(f.origin.Dir(), "objects"))
	}
	if s.state == had {
		return nil
	}
	return s.keep()
}

// remove deletes the state file last, so that what is left of a folder is never taken for all of it.
func (f *Folder) remove() error {
	if exists, _ := disk.IsFolder(f.path); exists && !isEmpty(f.path) {
		// On a full disk this fails, and the removal is all the more welcome.
		_ = state{Phase: making}.write(f.stateFile)
	}
	if err := errors.Join(disk.RemoveAll(f.path), disk.RemoveAll(f.path+".new"), disk.RemoveAll(f.shadow)); err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(f.stateFile), os.RemoveAll(f.stateFile+".new"))
}

// BaselineTimeout is the longest that a run waits for the first reading of a `dir`. Past it, checkpoints fail.
const BaselineTimeout = 5 * time.Second

var errTooLarge = fmt.Errorf("reading its files takes over %s: "+
	"choose a smaller folder, or list the bulk in .gitignore", BaselineTimeout)

// openNamed opens a folder that a sender named. The agent can work there even if
// its changes cannot be tracked, so that is left for Checkpoint to report.
func (f *Folder) openNamed(ctx context.Context, s *session, known contracts.Checkpoint) error {
	if !f.isNoted(s) {
		if err := f.noteBaseline(ctx, s); err != nil {
			f.unnoted = fmt.Errorf("changes in %s are not tracked, as its first state could not be noted: %w", f.path, err)
			return context.Cause(ctx)
		}
	}
	if s.Base != known.Base {
		f.prepared = new(s.Checkpoint)
		return nil
	}
	had := s.state
	s.follow(known)
	if s.state == had {
		return nil
	}
	return s.keep()
}

// isNoted reports whether the node has a named folder's first state.
func (f *Folder) isNoted(s *session) bool {
	shadowed, _ := disk.IsFolder(f.shadow) // It is false with an error.
	return s.found && shadowed
}

// noteBaseline commits the files as they are to a new shadow.
func (f *Folder) noteBaseline(ctx context.Context, s *session) (err error) {
	ctx, cancel := awake.WithTimeoutCause(ctx, BaselineTimeout, errTooLarge)
	defer cancel()
	forget := func() error { return errors.Join(s.close(), os.RemoveAll(f.stateFile), disk.RemoveAll(f.shadow)) }
	if err := forget(); err != nil {
		return err
	}
	s.state = state{}
	var own gitdir.Repository
	err = f.keeper.user.Do(func() error {
		if repo, top, found := gitdir.Enclosing(f.path); found {
			own, s.Top = repo, top
		}
		return nil
	})
	// Root makes no links in a repository that an agent may have pointed anywhere.
	if objects := filepath.Join(own.Common, "objects"); s.Top != "" && f.keeper.user == nil && f.mayChange(objects) {
		f.pin(ctx, objects)
	}
	if err == nil {
		err = s.begin(ctx)
	}
	if err != nil {
		return errors.Join(err, forget())
	}
	return s.keep()
}

// mayChange reports whether a named folder's agent can write to a folder of objects. Links
// to any other would let it read and damage that, by a filter in the worker.
func (f *Folder) mayChange(objects string) bool {
	home, _ := os.UserHomeDir() // Without one, no repository is passed over.
	_, gitDir := gitdir.Granted(f.path, cmp.Or(home, "/"))
	_, inGranted := disk.Within(gitDir, disk.Resolved(objects))
	_, inFolder := disk.Within(f.path, disk.Resolved(objects))
	return inGranted || inFolder
}

// state is what the node knows of a folder. Writing it is the one step that makes a
// checkpoint count. A folder that has never had a file has none.
type state struct {
	// Checkpoint is the latest. It may be ahead of the journal's.
	contracts.Checkpoint
	Phase phase `json:"phase,omitempty"`
	// First is the commit of the folder as it began, which only its shadow has.
	First string `json:"first,omitempty"`
	// Top and Branch are those of a worktree.Folder.
	Top    string `json:"top,omitempty"`
	Branch string `json:"branch,omitempty"`
	SetUp  bool   `json:"set_up,omitempty"`
	// Rewind is the latest, as far as it has come. A chore can be given twice, and must
	// then still lead back to what it found the first time.
	Rewind *wire.ChoreDone `json:"rewind,omitempty"`
	// RewindBegan is when that first looked at the folder.
	RewindBegan time.Time `json:"rewind_began,omitzero"`
}

// phase is how far a new folder has come. No agent works in one that is not complete.
type phase string

const (
	making    phase = "making"
	restoring phase = "restoring"
	complete  phase = ""
)

// local returns where the shadow has a checkpoint's state.
func (s state) local(c contracts.Checkpoint) contracts.Checkpoint {
	if c.Commit == "" {
		c.Commit = s.First
	}
	return c
}

// follow takes the journal's checkpoint, unless the folder's own is later. A report may
// be on its way, or lost.
func (s *state) follow(known contracts.Checkpoint) {
	if known == (contracts.Checkpoint{}) || known.Start() == s.Start() && known.Number < s.Number {
		return
	}
	if known.Start() != s.Start() {
		s.First = ""
	}
	s.Checkpoint = known
}

// readState takes a damaged state for none, as the journal has all that matters.
func readState(file string) (s state, found bool, err error) {
	content, err := os.ReadFile(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return s, false, err
	}
	if json.Unmarshal(content, &s) != nil {
		return state{}, false, nil //nolint:nilerr // See above.
	}
	return s, true, nil
}

// write lasts through a power cut. Otherwise a folder that was half restored could pass for the agent's work.
func (s state) write(file string) error {
	if err := disk.WriteJSON(file+".new", s); err != nil {
		return err
	}
	return os.Rename(file+".new", file)
}

// stateFormat1 is the file state.json, which a node of format 1 kept in the shadow.
type stateFormat1 struct {
	contracts.Checkpoint
	Tree string `json:"tree"`
	Top  string `json:"top,omitempty"`
}

// migrate moves a state of format 1 out of the shadow, which workers can write to.
func (f *Folder) migrate(ctx context.Context) (s state, found bool, err error) {
	var old stateFormat1
	content := gitdir.ReadSmall(filepath.Join(f.shadow, "state.json"))
	if json.Unmarshal([]byte(content), &old) != nil || !git.IsID(old.Tree) {
		return s, false, nil
	}
	_, undone := os.Lstat(filepath.Join(f.shadow, "setup-done"))
	s = state{Checkpoint: old.Checkpoint, Top: old.Top, Branch: f.last.Branch, SetUp: undone == nil}

	// That shadow borrowed from the mirror, which is out of a worker's sight.
	obsolete := []string{"state.json", "setup-done", "index-" + old.Tree}
	borrowed := strings.TrimSpace(gitdir.ReadSmall(filepath.Join(f.shadow, "objects/info/alternates")))
	if _, isMirror := disk.Within(filepath.Join(f.keeper.data, mirrors), borrowed); isMirror {
		f.pinMirror(ctx, borrowed)
		obsolete = append(obsolete, "objects/info/alternates")
	}
	if err := s.write(f.stateFile); err != nil {
		return s, false, err
	}
	shadow, err := os.OpenRoot(f.shadow)
	if err != nil {
		return s, false, err
	}
	defer shadow.Close()
	for _, name := range obsolete {
		err = errors.Join(err, shadow.RemoveAll(name))
	}
	if user := f.keeper.user; user != nil && err == nil {
		err = user.Give(f.shadow)
	}
	return s, true, err
}
