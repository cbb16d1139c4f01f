// Package host is where an environment lives: what its processes can see and reach, and how
// they are proven dead.
//
//	machine.go     which walls this machine can raise, and the words for those that it cannot
//	local.go       one environment on it: its trees, its HOME and its proxy
//	git.go         how their git fetches
//	view.go        which files a tree has
//	toolchains.go  which of the user's programs and caches are among them
//	hints.go       which wall a command has met
//	confine.go     the agents' user, and where Belay's secrets are
package host

import (
	"context"
	"io"
	"net"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
	"github.com/belay-run/belay/services/execution/internal/proxy"
	"github.com/belay-run/belay/services/execution/internal/shim"
	"github.com/belay-run/belay/services/execution/internal/toolserver"
)

// Host runs the processes of one environment: its agent, its setup command and its git.
// Packages shim, toolserver and proxy say what each method owes.
type Host interface {
	// Open sets up what the environment has around it until ctx ends, and returns the options
	// that tell a launch of that. An error fails the run, with its words.
	Open(ctx context.Context, tools []contracts.Tool, backend toolserver.Backend) (agents.Options, error)
	// Admit readies the HOME and the proxy for that launch, until ctx ends. Both come before
	// any Start, unless the host is chosen for no agent.
	Admit(ctx context.Context, launch agents.Launch, gate proxy.Gate) error
	// RelayGit lets git in the trees that start from now on fetch by way of the node. That lasts as long
	// as an earlier Admit, or else until ctx ends. Trees that have the node's files and credentials get no relay.
	RelayGit(ctx context.Context, makeRelay RelayMaker) error
	// RefreshGit brings what the trees have of the user's git settings up to date.
	RefreshGit(ctx context.Context) error
	// Start starts a tree, unless ctx has ended. The tree outlasts ctx.
	Start(ctx context.Context, spec Spec) (Tree, error)
	// Prove returns once the tree with that record is known to be dead. Another host of the
	// same data folder may have started it.
	Prove(ctx context.Context, record string) error
	// Sandbox says which walls the environment has.
	Sandbox() contracts.Sandbox
	// Dial connects to a port of the agent's loopback.
	Dial(ctx context.Context, port int) (net.Conn, error)
	// Explain returns the wall that a command's output shows it to have met, or nothing.
	Explain(output string) contracts.SandboxBlocked
	// Denied returns the files that the policy has closed to git's latest worker.
	Denied() []string
}

// Chooser returns the host for an environment of a thread. Launch is nil if no agent is to
// start, as for a chore's git or a proof.
type Chooser func(seat wire.Seat, launch *wire.Launch) Host

// Spec describes a tree. Its Dir is the workspace. The host adds the user, the isolation and the walls.
type Spec struct {
	shim.Spec
	// Read and Write are what it needs of the data folder.
	Read, Write []string
	// Passed, if set, is told of each process that is ended for passing a limit.
	Passed func(detail string)
	// Git marks git's worker, which runs beside the environment's other tree.
	Git bool
}

// Tree is a process and all its descendants.
type Tree interface {
	Pipes() (stdin io.WriteCloser, stdout io.ReadCloser)
	Extend(until time.Time)
	Exited() <-chan struct{}
	ExitReason() string
	Stderr() string
	Kill(context.Context) error
	Ended() []string
}
