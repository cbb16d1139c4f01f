package execution

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
	"github.com/belay-run/belay/services/execution/internal/shim"
	"github.com/belay-run/belay/services/execution/internal/workspace"
	"github.com/belay-run/belay/services/execution/internal/worktree"
)

// gitGrace is how long git has to remove its locks before it is killed.
const gitGrace = 200 * time.Millisecond

// gitSettings are the variables that tell git where its user's settings are.
var gitSettings = []string{"XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_ATTR_NOSYSTEM"}

// gitWorker runs git in a seat's folder. That git obeys settings which the agent can
// write, so it gets a tree of its own, with the user and the view of an agent.
type gitWorker struct {
	node *node
	seat wire.Seat
}

func (n *node) means(seat wire.Seat) workspace.Means {
	return workspace.Means{Store: n.checkpoints(seat.Ref), Launch: gitWorker{n, seat}.launch}
}

// record is the same for all of a seat's workers, as it has one at a time.
func (g gitWorker) record() string {
	return filepath.Join(g.node.data, recordsDir, workspace.FileName(g.seat)+".git")
}

// prove returns once the last worker is known to be dead, with all that it started.
func (g gitWorker) prove(ctx context.Context) error {
	if _, err := os.Lstat(g.record()); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := g.node.machine.Prove(ctx, g.record()); err != nil {
		return fmt.Errorf("git, or one of its filters, may still run: %w", err)
	}
	return os.Remove(g.record())
}

func (g gitWorker) launch(ctx context.Context, dir, shadow string) (io.WriteCloser, io.Reader, func() error, error) {
	n := g.node
	// If a worker was lost, so was its environment, and a person has recovered the thread since.
	err := g.prove(ctx)
	if errors.Is(err, shim.ErrUnproven) {
		err = os.Remove(g.record())
	}
	if err != nil {
		return nil, nil, nil, err
	}
	if _, err := n.heart.await(ctx); err != nil || ctx.Err() != nil {
		return nil, nil, nil, cmp.Or(err, context.Cause(ctx))
	}
	program, err := shim.Executable()
	if err != nil {
		return nil, nil, nil, err
	}
	spec := n.confined(Spec{
		Path: program, Args: []string{worktree.ProcessName}, Env: g.environ(), Dir: dir, KillGrace: gitGrace, Record: g.record(),
	})
	spec.View.Keep = append(spec.View.Keep, shadow)
	tree, err := n.heart.start(spec)
	if err != nil {
		return nil, nil, nil, err
	}
	stdin, stdout := tree.Pipes()
	return stdin, stdout, func() error { return g.stop(tree) }, nil
}

func (g gitWorker) environ() []string {
	if g.node.user != nil {
		return agents.Environment(g.node.environ, nil)
	}
	return agents.Environment(g.node.environ, gitSettings)
}

// stop also returns a worker's last words, which it has only if it has crashed.
func (g gitWorker) stop(tree Tree) error {
	n := g.node
	ctx, cancel := awake.WithTimeout(n.reporting, gitGrace+n.config.StopTimeout)
	defer cancel()
	err := tree.Kill(ctx)
	n.heart.forget(tree)
	stdin, stdout := tree.Pipes()
	_, _ = stdin.Close(), stdout.Close()
	if err != nil {
		return fmt.Errorf("git, or one of its filters, may still run: %w", err)
	}
	if words := strings.TrimSpace(tree.Stderr()); words != "" {
		err = fmt.Errorf("git's worker failed: %s", words)
	}
	return errors.Join(err, os.Remove(g.record()))
}
