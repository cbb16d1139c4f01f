package execution

import (
	"context"
	"io"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/execution/internal/agents"
	"github.com/belay-run/belay/services/execution/internal/shim"
	"github.com/belay-run/belay/services/execution/internal/toolserver"
)

// Machine is where a node's agents live. [Run] uses this computer, and the
// simulation brings its own. Packages shim and toolserver say what each method owes.
type Machine interface {
	Isolation() contracts.Proof
	Start(Spec) (Tree, error)
	Prove(ctx context.Context, record string) error
	OfferTools(context.Context, []contracts.Tool, ToolBackend) (ToolServer, error)
}

// Tree is an agent's process and all its descendants.
type Tree interface {
	Pipes() (stdin io.WriteCloser, stdout io.ReadCloser)
	Extend(until time.Time)
	Exited() <-chan struct{}
	ExitReason() string
	Stderr() string
	Kill(context.Context) error
}

type (
	// Spec describes a Tree to start.
	Spec = shim.Spec
	// ToolBackend answers the calls of Belay's own tools.
	ToolBackend = toolserver.Backend
	// ToolServer tells an agent how to reach those.
	ToolServer = agents.ToolServer
)

// computer is the Machine that this process runs on.
type computer struct {
	isolation shim.Isolation
	tools     *toolserver.Server
}

func (c computer) Isolation() contracts.Proof { return contracts.Proof(c.isolation) }

func (c computer) Start(spec Spec) (Tree, error) {
	spec.Isolation = c.isolation
	tree, err := shim.Start(spec)
	if err != nil {
		return nil, err
	}
	return tree, nil
}

func (computer) Prove(ctx context.Context, record string) error {
	_, err := shim.Prove(ctx, record)
	return err
}

func (c computer) OfferTools(ctx context.Context, tools []contracts.Tool, backend ToolBackend) (ToolServer, error) {
	return c.tools.Open(ctx, tools, backend)
}
