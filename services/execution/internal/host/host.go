// Package host is where an environment lives: what its processes can see and reach, and how
// they are proven dead.
package host

import (
	"context"
	"io"
	"path/filepath"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
	"github.com/belay-run/belay/services/execution/internal/shim"
	"github.com/belay-run/belay/services/execution/internal/toolserver"
)

// Host runs the processes of one environment: its agent, its setup command and its git.
// Packages shim and toolserver say what each method owes.
type Host interface {
	// Open sets up what the environment has around it until ctx ends, and says how its agent
	// reaches Belay's tools. It comes before any Start, unless the host is chosen for no agent.
	// An error fails the run, with its words.
	Open(ctx context.Context, tools []contracts.Tool, backend toolserver.Backend) (agents.ToolServer, error)
	// Start starts a tree, unless ctx has ended. The tree outlasts ctx. The spec's view has
	// only what the program needs in sight. The host adds the rest, the user and the isolation.
	Start(ctx context.Context, spec shim.Spec) (Tree, error)
	// Prove returns once the tree with that record is known to be dead. Another host of the
	// same data folder may have started it.
	Prove(ctx context.Context, record string) error
	// Walls names what keeps the environment from the rest of the machine, once it is open.
	Walls() []string
}

// Chooser returns the host for an environment of a thread. Launch is nil if no agent is to
// start, as for a chore's git or a proof.
type Chooser func(seat wire.Seat, launch *wire.Launch) Host

// Tree is a process and all its descendants.
type Tree interface {
	Pipes() (stdin io.WriteCloser, stdout io.ReadCloser)
	Extend(until time.Time)
	Exited() <-chan struct{}
	ExitReason() string
	Stderr() string
	Kill(context.Context) error
}

// Local is the Host that runs trees on this machine, each under a shim.
type Local struct {
	Isolation   shim.Isolation
	Confinement *Confinement
	Tools       *toolserver.Server
}

// Open offers the tools.
func (l Local) Open(ctx context.Context, tools []contracts.Tool, b toolserver.Backend) (agents.ToolServer, error) {
	return l.Tools.Open(ctx, tools, b)
}

// Start gives the tree the user and the view of all code that an agent can choose.
func (l Local) Start(ctx context.Context, spec shim.Spec) (Tree, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	c := l.Confinement
	spec.Isolation = l.Isolation
	if c.User != nil {
		spec.User = &c.User.Credential
	}
	spec.View.Hide = slices.Concat(c.Secrets(), c.hide)
	spec.View.Keep = slices.Concat([]string{spec.Dir, filepath.Join(c.data, homeDir)}, spec.View.Keep)
	tree, err := shim.Start(spec)
	if err != nil {
		return nil, err
	}
	return tree, nil
}

// Prove reads the shim's record.
func (Local) Prove(ctx context.Context, record string) error {
	_, err := shim.Prove(ctx, record)
	return err
}

// Walls are a namespace that hides Belay's secrets, and a user of the agents' own.
func (l Local) Walls() (walls []string) {
	if l.Isolation == shim.Namespace {
		walls = append(walls, "namespace")
	}
	if l.Confinement.User != nil {
		walls = append(walls, "user")
	}
	return walls
}

// Exposure says why agents on a Local host could read Belay's secrets, and how to mend that.
// It is empty if they could not.
func Exposure(isolation shim.Isolation, cfg config.Execution) string {
	switch {
	case isolation == shim.Namespace:
		return ""
	case cfg.RunAs == "":
		return "isolation " + string(isolation) + " hides no files, so an agent can read Belay's secrets and may " +
			"approve its own calls: on Linux, set execution.isolation to namespace, or start the node as root with " +
			"execution.run_as; else wrap each agent's command in a sandbox"
	case len(cfg.Hide) > 0:
		return "isolation " + string(isolation) + " cannot apply execution.hide: set execution.isolation to namespace, " +
			"or close those paths to user " + cfg.RunAs + " and remove the key"
	}
	return ""
}
