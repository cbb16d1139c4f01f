package execution

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
	"github.com/belay-run/belay/services/execution/internal/environment"
	"github.com/belay-run/belay/services/execution/internal/host"
	"github.com/belay-run/belay/services/execution/internal/runas"
	"github.com/belay-run/belay/services/execution/internal/shim"
	"github.com/belay-run/belay/services/execution/internal/uplink"
)

// Exposure says why the agents of a node on this machine could read Belay's secrets,
// and how to mend that. It is empty if they could not. An error is one with which
// the node would not start. Like Run, it needs Reexec.
func Exposure(cfg config.Execution) (string, error) {
	isolation, err := shim.Choose(cfg.Isolation)
	if err != nil {
		return "", err
	}
	if _, err := runas.Lookup(cfg.RunAs); err != nil {
		return "", err
	}
	return host.Exposure(isolation, cfg), nil
}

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
func Rehearse(ctx context.Context, env service.Env) (_ contracts.Proof, greetings []Greeting, _ error) {
	isolation, err := shim.Choose(env.Config.Execution.Isolation)
	if err != nil {
		return "", nil, err
	}
	// With run_as, a node opens the folder above its own to that user.
	scratch, err := os.MkdirTemp("", "belay-doctor-")
	if err != nil {
		return "", nil, err
	}
	defer os.RemoveAll(scratch)
	data := filepath.Join(scratch, "execution")
	if err := os.Mkdir(data, 0o700); err != nil {
		return "", nil, err
	}
	confinement, err := host.Confine(env, data)
	if err != nil {
		return "", nil, err
	}
	defer confinement.Close()
	site := environment.Resources{
		Sender: uplink.Sender{Log: slog.New(slog.DiscardHandler)}, Config: env.Config.Execution, Data: data,
		Choose: always(host.Local{Isolation: isolation, Confinement: confinement}), Confinement: confinement,
		Catalog: agents.NewCatalog(env.Config.Agents, confinement.Environ, filepath.Join(data, host.PresetsDir)),
	}.Site(wire.Seat{Ref: contracts.Ref{Project: contracts.DefaultProject, Thread: "doctor"}}, nil)
	for _, info := range site.Catalog.List() {
		g := Greeting{Agent: info.Name, Missing: info.Problem}
		if g.Missing == "" && ctx.Err() == nil {
			g.Err = site.Greet(ctx, info.Name)
		}
		greetings = append(greetings, g)
	}
	return contracts.Proof(isolation), greetings, nil
}
