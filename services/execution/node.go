package execution

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/services/execution/internal/agents"
	"github.com/belay-run/belay/services/execution/internal/workspace"
)

// node is what all the workers of this process share.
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
	witness witness
	drains  bus.Bucket[contracts.Drain]
	leases  bus.Bucket[contracts.Lease]
	stops   bus.Bucket[contracts.StopMarker]
	// agents is that of service.Env.
	agents <-chan struct{}
	// store says how full NATS is.
	store *bus.Gauge
	heart *heart
	slots *slots

	// taking ends when the node is told to shut down, and serving when the runs in
	// progress have had their time. Reports and heartbeats go on after that, for as
	// long as reporting lasts. For its last moments, hearing has ended: no report
	// waits for dispatch's answer any more.
	taking, serving, hearing, reporting context.Context

	mu      sync.Mutex
	workers map[string]*worker
	// retired has the links of the workers that have left within times.RememberEpoch.
	retired map[string]*link
	working sync.WaitGroup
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
		witness: witness(filepath.Join(data, witnessDir)),
		drains:  bus.NewBucket[contracts.Drain](env.Bus, contracts.BucketDrains),
		leases:  bus.NewBucket[contracts.Lease](env.Bus, contracts.BucketLeases),
		stops:   bus.NewBucket[contracts.StopMarker](env.Bus, contracts.BucketStops),
		store:   bus.NewGauge(env.Bus, env.StoreLimits(env.Bus.AskCeiling)),
		slots:   newSlots(cfg.MaxEnvironments),
		workers: map[string]*worker{}, retired: map[string]*link{},
	}
	n.keeper.Confine(n.user, n.secrets.paths)
	limits := env.Config.Limits
	n.limits = contracts.Limits{
		Depth: limits.Depth, Tasks: limits.Tasks, Wakeups: limits.Wakeups, Tokens: int64(limits.Tokens), Cost: limits.Cost,
		RunTimeMS: limits.RunTime.Milliseconds(), SilenceMS: limits.Silence.Milliseconds(), Output: int64(limits.Output),
	}
	n.agents = env.Agents
	n.heart = newHeart(n, env.Resident)
	return n, nil
}
