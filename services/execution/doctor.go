package execution

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/environment"
	"github.com/belay-run/belay/services/execution/internal/host"
	"github.com/belay-run/belay/services/execution/internal/toolserver"
	"github.com/belay-run/belay/services/execution/internal/uplink"
)

// Machine says which isolation and which walls a node on this machine would have.
type Machine = host.Machine

// Greeting is how an agent took the handshake.
type Greeting struct {
	Agent string
	// Missing says what to install, if its program was not found.
	Missing string
	Err     error
}

// Rehearse starts each agent as a node on this machine would, shakes hands, and kills it.
// It opens no session. An error is one with which the node would not start. Like Run,
// it needs Reexec. Of env, it uses only the configuration.
func Rehearse(ctx context.Context, env service.Env) (machine Machine, greetings []Greeting, err error) {
	if machine, err = host.Examine(env.Config); err != nil {
		return machine, nil, err
	}
	tools, err := toolserver.Listen(ctx)
	if err != nil {
		return machine, nil, err
	}
	defer tools.Close()
	// With run_as, a node opens the folder above its own to that user.
	scratch, err := os.MkdirTemp("", "belay-doctor-")
	if err != nil {
		return machine, nil, err
	}
	defer func() { _ = disk.RemoveAll(scratch) }()
	data := filepath.Join(scratch, "execution")
	if err := os.Mkdir(data, 0o700); err != nil {
		return machine, nil, err
	}
	confinement, err := host.Confine(env, data)
	if err != nil {
		return machine, nil, err
	}
	defer confinement.Close()
	resources := environment.Resources{
		Sender: uplink.Sender{Log: slog.New(slog.DiscardHandler)}, Config: env.Config.Execution, Data: data,
		Choose: machine.Locals(confinement, tools), Confinement: confinement,
		Catalog: agents.NewCatalog(env.Config.Agents, confinement.Environ, filepath.Join(data, host.PresetsDir)),
	}
	project := append(slices.Clone(env.Config.Execution.Projects), contracts.DefaultProject)[0]
	for _, info := range resources.Catalog.List() {
		g := Greeting{Agent: info.Name, Missing: info.Problem}
		if g.Missing == "" && ctx.Err() == nil {
			g.Err = resources.Site(wire.Seat{Ref: contracts.Ref{Project: project, Thread: info.Name}}, nil).Greet(ctx, info.Name)
		}
		greetings = append(greetings, g)
	}
	return machine, greetings, nil
}
