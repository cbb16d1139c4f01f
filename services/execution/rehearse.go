package execution

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
	"github.com/belay-run/belay/services/execution/internal/driver"
	"github.com/belay-run/belay/services/execution/internal/shim"
)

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
	confined, err := confine(env, data)
	if err != nil {
		return "", nil, err
	}
	n := &node{
		confinement: confined, config: env.Config.Execution, data: data, machine: computer{isolation: isolation},
		catalog: agents.NewCatalog(env.Config.Agents, confined.environ, filepath.Join(data, presetsDir)),
	}
	for _, info := range n.catalog.List() {
		g := Greeting{Agent: info.Name, Missing: info.Problem}
		if g.Missing == "" && ctx.Err() == nil {
			g.Err = n.rehearse(ctx, info.Name)
		}
		greetings = append(greetings, g)
	}
	return n.machine.Isolation(), greetings, nil
}

// understudy starts an agent in an empty folder, for no thread.
func (n *node) understudy(launch agents.Launch, until time.Time) (Tree, error) {
	dir, err := os.MkdirTemp(n.data, "workspace")
	if err == nil && n.user != nil {
		err = n.user.Give(dir)
	}
	if err != nil {
		return nil, err
	}
	e := &environment{node: n, seat: wire.Seat{Ref: contracts.Ref{Project: contracts.DefaultProject, Thread: "doctor"}}}
	spec, err := e.confined(Spec{Path: launch.Path, Args: launch.Args, Env: launch.Env, Dir: dir, KillGrace: n.config.KillGrace, Record: dir + ".record", Until: until})
	if err != nil {
		return nil, err
	}
	return n.machine.Start(spec)
}

func (n *node) rehearse(ctx context.Context, name string) error {
	launch, err := n.catalog.Launch(name, agents.Options{})
	if err != nil {
		return err
	}
	patience, toKill := n.config.StartTimeout, n.config.KillGrace+n.config.StopTimeout
	tree, err := n.understudy(launch, time.Now().Add(patience+toKill))
	if err != nil {
		return err
	}
	stdin, stdout := tree.Pipes()
	defer stdin.Close()
	defer stdout.Close()

	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("it did not answer in %s, which is execution.start_timeout", patience))
	defer cancel()
	ctx, crashed := context.WithCancelCause(ctx)
	defer crashed(nil)
	broken := make(chan error, 1)
	agent := driver.Start(launch, stdin, stdout, unheard{}, func(err error) {
		select {
		case broken <- err:
		default:
		}
	})
	go func() { crashed(awaitCrash(ctx, tree, broken)) }()
	if _, err = agent.Greet(ctx); err != nil {
		err = cmp.Or(context.Cause(ctx), err)
	}

	killing, cancel := context.WithTimeout(context.WithoutCancel(ctx), toKill)
	defer cancel()
	err = cmp.Or(err, tree.Kill(killing))
	if stderr := strings.TrimSpace(tree.Stderr()); err != nil && stderr != "" {
		return fmt.Errorf("%w; its stderr: %s", err, contracts.Abridge(strings.ToValidUTF8(stderr, "\uFFFD"), contracts.MaxLabel))
	}
	return err
}

// unheard drops what an agent says outside its answer.
type unheard struct{}

func (unheard) Put(wire.Item) {}
func (unheard) Ready()        {}
