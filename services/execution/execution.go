// Package execution runs agents on one node.
//
// Each thread that has work or a warm agent here has a worker (worker.go), which
// does one thing at a time: it claims a run, opens an environment if it has none
// (environment.go, prepare.go), carries the turn (turn.go), saves the files
// (checkpoint.go), and tears down (teardown.go).
// It reports to dispatch and gets its orders over a link (link.go).
//
// The node decides little. Whatever ends an environment, be it a Stop, a crash or
// a shutdown, cancels that environment's context, and the one teardown follows.
// Killing never waits for NATS: only the report of it does, and after that the ack.
//
// If the node dies or freezes, each shim kills its tree. A node that comes back
// with its data folder proves that from the shims' records.
package execution

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/bus"
	"github.com/belay-run/belay/pkg/config"
	"github.com/belay-run/belay/pkg/service"
	"github.com/belay-run/belay/services/execution/internal/agents"
	"github.com/belay-run/belay/services/execution/internal/shellagent"
	"github.com/belay-run/belay/services/execution/internal/shim"
	"github.com/belay-run/belay/services/execution/internal/toolserver"
	"github.com/belay-run/belay/services/execution/internal/workspace"
)

// Reexec runs the shim, the shell agent or the MCP bridge if this process was started as one.
// A program that calls Run must call Reexec first, and exit with code if ok.
func Reexec() (code int, ok bool) {
	switch {
	case shim.Invoked():
		return shim.Main(), true
	case shellagent.Invoked():
		return shellagent.Main(), true
	case toolserver.Invoked():
		return toolserver.Main(), true
	}
	return 0, false
}

type node struct {
	identity
	confinement
	bus     *bus.Bus
	log     *slog.Logger
	config  config.Execution
	limits  contracts.Limits
	data    string
	machine Machine
	catalog *agents.Catalog
	keeper  *workspace.Keeper
	drains  bus.Bucket[contracts.Drain]
	leases  bus.Bucket[contracts.Lease]
	stops   bus.Bucket[contracts.StopMarker]
	store   *bus.Gauge
	heart   *heart
	slots   *slots

	// taking ends when the node is told to shut down, and serving when the runs in
	// progress have had their time. Reports and heartbeats go on after that, for as
	// long as reporting lasts.
	taking, serving, reporting context.Context

	mu      sync.Mutex
	workers map[string]*worker
	working sync.WaitGroup
}

// Run serves until ctx ends, drains, and then tears down every environment.
func Run(ctx context.Context, env service.Env) error {
	isolation, err := shim.Choose(env.Config.Execution.Isolation)
	if err != nil {
		return err
	}
	if finding := exposure(isolation, env.Config.Execution); finding != "" {
		env.Log.Warn("agents are not confined", "finding", finding)
	}
	tools, err := toolserver.Listen(ctx)
	if err != nil {
		return err
	}
	defer tools.Close()
	return RunOn(ctx, env, computer{isolation, tools})
}

// RunOn is Run with the agents on machine.
func RunOn(ctx context.Context, env service.Env, machine Machine) error {
	n, err := newNode(env, machine)
	if err != nil {
		return err
	}
	defer n.unlock()
	defer n.secrets.close()

	reporting, stopReporting := context.WithCancel(context.WithoutCancel(ctx))
	defer stopReporting()
	g, failed := errgroup.WithContext(context.WithoutCancel(ctx))
	serving, stopServing := context.WithCancel(failed)
	defer stopServing()
	ctx, stopTaking := context.WithCancel(ctx)
	defer stopTaking()
	context.AfterFunc(serving, stopTaking)
	n.taking, n.serving, n.reporting = ctx, serving, reporting

	orders, err := n.listen()
	if err != nil {
		return err
	}
	defer func() { _ = orders.Unsubscribe() }()
	parts, err := n.serveParts(reporting)
	if err != nil {
		return err
	}
	defer func() { _ = parts.Unsubscribe() }()
	if err := n.heart.join(ctx); err != nil {
		return err
	}
	n.log.Info("joined", "pool", n.config.Pool, "isolation", machine.Isolation())

	env.Monitor.Read(n.readGauges)
	g.Go(func() error { return n.heart.beat(reporting) })
	g.Go(func() error { return n.store.Run(reporting) })
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { n.watchDrain(ctx) })
	watching.Go(func() { n.watchStops(reporting) })
	watching.Go(func() {
		defer stopServing()
		<-ctx.Done()
		n.awaitQuiet(env.Hurry)
	})
	g.Go(func() error {
		defer stopReporting()
		defer n.awaitWorkers(stopReporting)
		return n.takeWork()
	})
	env.Ready()
	return g.Wait()
}

func newNode(env service.Env, machine Machine) (*node, error) {
	cfg := env.Config.Execution
	data, err := filepath.Abs(env.Data)
	if err != nil {
		return nil, err
	}
	name, err := nameOf(cfg, os.Getenv("NATS_CREDS"))
	if err != nil {
		return nil, err
	}
	id, err := identify(data, name)
	if err != nil {
		return nil, err
	}
	confined, err := confine(env, data)
	if err != nil {
		id.unlock()
		return nil, err
	}
	n := &node{
		identity: id, confinement: confined, bus: env.Bus, log: env.Log.With("node", id.name), config: cfg, data: data, machine: machine,
		catalog: agents.NewCatalog(env.Config.Agents, confined.environ, filepath.Join(data, presetsDir)),
		keeper:  workspace.NewKeeper(data, id.name, cfg, os.Environ()),
		drains:  bus.NewBucket[contracts.Drain](env.Bus, contracts.BucketDrains),
		leases:  bus.NewBucket[contracts.Lease](env.Bus, contracts.BucketLeases),
		stops:   bus.NewBucket[contracts.StopMarker](env.Bus, contracts.BucketStops),
		store:   bus.NewGauge(env.Bus, int64(env.Config.NATS.MaxStore)),
		slots:   newSlots(cfg.MaxEnvironments),
		workers: map[string]*worker{},
	}
	n.keeper.Confine(n.user, n.secrets.paths)
	limits := env.Config.Limits
	n.limits = contracts.Limits{
		Depth: limits.Depth, Tasks: limits.Tasks, Wakeups: limits.Wakeups, Tokens: int64(limits.Tokens), Cost: limits.Cost,
		RunTimeMS: limits.RunTime.Milliseconds(), SilenceMS: limits.Silence.Milliseconds(), Output: int64(limits.Output),
	}
	n.heart = newHeart(n)
	return n, nil
}

// awaitWorkers gives the teardowns time to be reported. What dispatch has not
// heard by then, it learns from the records when the node is back.
func (n *node) awaitWorkers(stopReporting func()) {
	patience := time.AfterFunc(n.config.CancelGrace+n.config.KillGrace+bus.Timeout, stopReporting)
	defer patience.Stop()
	n.working.Wait()
}
