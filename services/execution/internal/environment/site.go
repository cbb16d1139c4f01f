package environment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
	"github.com/belay-run/belay/services/execution/internal/host"
	"github.com/belay-run/belay/services/execution/internal/presence"
	"github.com/belay-run/belay/services/execution/internal/shim"
	"github.com/belay-run/belay/services/execution/internal/uplink"
	"github.com/belay-run/belay/services/execution/internal/workspace"
	"github.com/belay-run/belay/services/execution/internal/worktree"
)

// RecordsDir is the part of the data folder in which the shims say what became of their trees.
const RecordsDir = "records"

// Resources are what all of a node's environments are made with.
type Resources struct {
	uplink.Sender
	Config      config.Execution
	Data        string
	Choose      host.Chooser
	Confinement *host.Confinement
	Catalog     *agents.Catalog
	Keeper      *workspace.Keeper
	Fence       *presence.Fence
	// Gauge says how full the store is.
	Gauge *bus.Gauge
	// Life ends when a node that shuts down can wait no longer. Nothing else cuts a kill short.
	Life context.Context
}

// Site is what a thread has on the node besides an agent: its folder, the git that works in
// that, the records of its trees, and its lease.
type Site struct {
	Resources
	seat wire.Seat
	host host.Host
	// launched is set if the host was chosen for an agent.
	launched bool
}

// Site returns that of a thread, on the host for a launch. That is nil if no agent is to start.
func (r Resources) Site(seat wire.Seat, launch *wire.Launch) *Site {
	r.Log = r.Log.With("thread", seat.Key())
	return &Site{Resources: r, seat: seat, host: r.Choose(seat, launch), launched: launch != nil}
}

// Dial connects to a port of the agent's loopback.
func (s *Site) Dial(ctx context.Context, port int) (net.Conn, error) { return s.host.Dial(ctx, port) }

func (s *Site) traces() traces { return traces{s.Data, s.seat.Ref, s.Catalog, s.Confinement.User} }

func (s *Site) store() uplink.Store {
	return uplink.Store{Checkpoints: blob.Checkpoints{JS: s.Bus.JS, Ref: s.seat.Ref}, Gauge: s.Gauge, Log: s.Log}
}

func (s *Site) means() workspace.Means {
	return workspace.Means{Store: s.store(), Launch: s.startGit, Denied: s.host.Denied, Refresh: s.host.RefreshGit}
}

func (s *Site) leases() bus.Bucket[contracts.Lease] {
	return bus.NewBucket[contracts.Lease](s.Bus, contracts.BucketLeases)
}

// record is the file in which a shim says what became of a tree. It exists from before the
// first process until that is known. The tree is an epoch's, or "git": a thread has one git at a time.
func (s *Site) record(tree any) string {
	return filepath.Join(s.Data, RecordsDir, fmt.Sprintf("%s.%v", workspace.FileName(s.seat), tree))
}

// agentView is what an agent or a setup command has in sight besides its workspace.
func (s *Site) agentView() ([]string, error) {
	// Attachments that come later can only appear in a folder that is in sight now.
	attachments := s.traces().attachments(s.seat.Child)
	view := []string{attachments, filepath.Join(s.Data, host.PresetsDir)}
	return view, errors.Join(os.MkdirAll(attachments, 0o700), s.Confinement.User.Show(attachments))
}

// startTree starts a tree that lives only while the node is known to.
func (s *Site) startTree(ctx context.Context, spec host.Spec) (host.Tree, error) {
	spec.Until, spec.SuspendAfter = s.Fence.Limits()
	tree, err := s.host.Start(ctx, spec)
	if err == nil {
		s.Fence.Add(tree)
	}
	return tree, err
}

// killTree waits for stop_timeout past the grace that the tree was started with. The shim
// goes on killing after that, and its record will say when it is done.
func (s *Site) killTree(ctx context.Context, tree host.Tree, grace time.Duration) error {
	ctx, cancel := awake.WithTimeout(ctx, grace+s.Config.StopTimeout)
	defer cancel()
	defer s.Fence.Remove(tree)
	return tree.Kill(ctx)
}

func closePipes(tree host.Tree) {
	stdin, stdout := tree.Pipes()
	_, _ = stdin.Close(), stdout.Close()
}

// gitGrace is how long git has to remove its locks before it is killed.
const gitGrace = 200 * time.Millisecond

// gitSettings are the variables that tell git where its user's settings are.
var gitSettings = []string{
	"XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_ATTR_NOSYSTEM",
}

// startGit starts the worker that runs git in the folder. That git obeys settings which the
// agent can write, so it gets a tree of its own, with the user and the view of an agent.
func (s *Site) startGit(ctx context.Context, dir, shadow string) (io.WriteCloser, io.Reader, func() error, error) {
	// If a worker was lost, so was its environment, and a person has recovered the thread since.
	err := s.proveGit(ctx)
	if errors.Is(err, shim.ErrUnproven) {
		err = os.Remove(s.record("git"))
	}
	if err == nil {
		_, err = s.Fence.Await(ctx)
	}
	program, missing := shim.Executable()
	if err := cmp.Or(err, context.Cause(ctx), missing); err != nil {
		return nil, nil, nil, err
	}
	var settings []string
	if s.Confinement.User == nil {
		settings = gitSettings
	}
	tree, err := s.startTree(ctx, host.Spec{Git: true, Write: []string{shadow}, Spec: shim.Spec{
		Path: program, Args: []string{worktree.ProcessName}, Env: agents.Environment(s.Confinement.Environ, settings),
		Dir: dir, KillGrace: gitGrace, Record: s.record("git"),
	}})
	if err != nil {
		return nil, nil, nil, err
	}
	stdin, stdout := tree.Pipes()
	return stdin, stdout, func() error { return s.stopGit(s.Life, tree) }, nil
}

// stopGit also returns a worker's last words, which it has only if it has crashed.
func (s *Site) stopGit(ctx context.Context, tree host.Tree) error {
	err := s.killTree(ctx, tree, gitGrace)
	closePipes(tree)
	if err != nil {
		return fmt.Errorf("git, or one of its filters, may still run: %w", err)
	}
	if words := strings.TrimSpace(tree.Stderr()); words != "" {
		err = fmt.Errorf("git's worker failed: %s", words)
	}
	return errors.Join(err, os.Remove(s.record("git")))
}

// proveGit returns once the last worker is known to be dead, with all that it started.
func (s *Site) proveGit(ctx context.Context) error {
	if _, err := os.Lstat(s.record("git")); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	ctx, cancel := awake.WithTimeout(ctx, s.Config.StopTimeout)
	defer cancel()
	if err := s.host.Prove(ctx, s.record("git")); err != nil {
		return fmt.Errorf("git, or one of its filters, may still run: %w", err)
	}
	return os.Remove(s.record("git"))
}

// Prove shows from the records that a lost environment is dead.
func (s *Site) Prove(ctx context.Context, epoch uint64) error {
	// Without a record, the tree was either never started or already proven dead.
	err := s.host.Prove(ctx, s.record(epoch))
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		err = s.proveGit(ctx)
	}
	if err != nil {
		s.Log.Warn("a lost environment cannot be shown to be dead", "epoch", epoch, "error", err)
	}
	return err
}

// Release removes the record and the lease of an environment that is proven dead.
func (s *Site) Release(ctx context.Context, epoch uint64) error {
	s.RemoveRecord(epoch)
	return retry.Do(ctx, s.Log, "release the lease", func() error {
		if err := s.leases().Set(ctx, s.seat.Key(), epoch, nil); !errors.Is(err, bus.ErrSuperseded) {
			return err
		}
		return nil
	})
}

// RemoveRecord removes that of an environment, if it has one.
func (s *Site) RemoveRecord(epoch uint64) {
	if err := os.Remove(s.record(epoch)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		s.Log.Warn("a record was left behind", "error", err)
	}
}

// Chore saves or rewinds the folder.
func (s *Site) Chore(ctx context.Context, chore wire.Chore) wire.ChoreDone {
	limit := s.Config.CheckoutTimeout
	late := fmt.Errorf("%w after %s: raise execution.checkout_timeout", context.DeadlineExceeded, limit)
	limited, cancel := awake.WithTimeoutCause(ctx, limit, late)
	defer cancel()
	if chore.Rewind != nil {
		s = s.forRewind(limited, chore)
	}
	done := s.Keeper.Do(limited, s.seat.Ref, chore, s.means())
	switch {
	case ctx.Err() != nil, done.Gone:
	case done.Saved == nil:
		logUnsaved(s.Log, "", errors.New(done.Error))
	default:
		logUnsaved(s.Log, done.Saved.Omitted, nil)
	}
	return done
}

// logUnsaved writes a line if a checkpoint has failed, or lacks something.
func logUnsaved(log *slog.Logger, omitted string, err error) {
	switch {
	case err != nil:
		log.Warn("a checkpoint failed", "error", err)
	case omitted != "":
		log.Warn("a checkpoint is incomplete", "omitted", omitted)
	}
}

// Remove does a work item that asks for the end of folders, or that follows a redaction.
// InUse is set for a thread that has moved back here, and may be using its attachments.
func (s *Site) Remove(ctx context.Context, work wire.Work, inUse bool) (err error) {
	limited, cancel := awake.WithTimeout(ctx, s.Config.CheckoutTimeout)
	defer cancel()
	failure := "a folder or a session could not be removed"
	if work.Discard == (wire.Discard{}) {
		failure, err = "what was redacted could not be removed", s.traces().forget(limited, work.Forget)
	} else {
		err = s.discard(limited, work, inUse)
	}
	if err != nil && ctx.Err() == nil {
		s.Log.Warn(failure, "error", err)
	}
	return err
}

func (s *Site) discard(ctx context.Context, work wire.Work, inUse bool) error {
	if work.Discard.Archived > 0 {
		return s.traces().emptyHomes(ctx, s.seat.Child, work.Discard.Archived)
	}
	err := s.Keeper.Discard(ctx, s.seat, work.Discard, s.means())
	// Another try would find the same, unless the store was only out of reach.
	if errors.Is(err, workspace.ErrKept) && ctx.Err() == nil && !bus.IsUnanswered(err) {
		s.Log.Warn("a folder has work that is not saved, and stays until its thread is deleted", "error", err)
		err = nil
	}
	if !work.Discard.Deleted && err == nil {
		err = s.traces().leaveHomes(ctx, s.seat.Child, work.Discard.Before)
	}
	switch children := work.Discard.Children; {
	case work.Discard.Deleted:
		forget := func(child string) error { return s.Evidence.Forget(wire.Seat{Ref: s.seat.Ref, Child: child}) }
		return errors.Join(err, s.traces().erase(ctx, work.Forget, children), eachThread(children, forget))
	case !inUse:
		return errors.Join(err, os.RemoveAll(s.traces().attachments(s.seat.Child)))
	}
	return err
}
