// Package execution runs agents on one node.
//
// The intake (intake.go) takes work items, and gives each to the worker for its thread
// (worker.go). A worker feeds all that happens to the state machine of package lifecycle,
// which makes every decision, and carries out what that returns. Slots (slots.go) limit
// how many threads have an environment.
//
// If the node dies or freezes, its heartbeat stops, and each shim kills its tree. A node
// that comes back with its data folder proves that from the shims' records.
//
// Under internal:
//
//	lifecycle    one thread's life on the node, as a pure function
//	environment  opens, drives, saves and kills an agent
//	host         where an environment lives, and what is inside its walls
//	proxy        its only way out
//	home         its HOME
//	uplink       reports and orders
//	presence     the node's name, heartbeat and drain
//	forward      a client's way to a port in an environment
//	prompt       what an agent is sent
//
// Below those, agents knows how to launch each agent, driver speaks ACP to it over
// rpc, shim holds its processes, sandbox walls them in, runas its user and workspace its files, with
// origin for clones and worktree for checkpoints. Preview works out what its edits will do,
// and mask takes secrets out of its reports. Toolserver offers it Belay's tools, and
// shellagent is the agent that needs no model. Sessions moves and removes what it has kept.
package execution

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/monitor"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
	"github.com/belay-run/belay/services/execution/internal/codexrelay"
	"github.com/belay-run/belay/services/execution/internal/environment"
	"github.com/belay-run/belay/services/execution/internal/forward"
	"github.com/belay-run/belay/services/execution/internal/home"
	"github.com/belay-run/belay/services/execution/internal/host"
	"github.com/belay-run/belay/services/execution/internal/presence"
	"github.com/belay-run/belay/services/execution/internal/proxy"
	"github.com/belay-run/belay/services/execution/internal/sessions"
	"github.com/belay-run/belay/services/execution/internal/shellagent"
	"github.com/belay-run/belay/services/execution/internal/shim"
	"github.com/belay-run/belay/services/execution/internal/toolserver"
	"github.com/belay-run/belay/services/execution/internal/uplink"
	"github.com/belay-run/belay/services/execution/internal/workspace"
	"github.com/belay-run/belay/services/execution/internal/worktree"
)

// These let the simulation bring its own [Host].
type (
	// Host is where an environment lives.
	Host = host.Host
	// Tree is a process and all its descendants.
	Tree = host.Tree
	// Spec describes a Tree to start.
	Spec = host.Spec
	// RelayMaker makes what a sandbox's git fetches through.
	RelayMaker = host.RelayMaker
	// ToolBackend answers the calls of Belay's own tools.
	ToolBackend = toolserver.Backend
	// ToolServer tells an agent how to reach those.
	ToolServer = agents.ToolServer
	// Options tell a launch what its host has around it.
	Options = agents.Options
	// Launch says how to start an agent.
	Launch = agents.Launch
	// Gate is an environment, as its proxy sees it.
	Gate = proxy.Gate
)

// Reexec runs the shim, the shell agent, the MCP bridge, Codex's hook or relay, git's worker or the
// remover of sessions if this process was started as one. A program that calls Run must call Reexec
// first, and exit with code if ok.
func Reexec() (code int, ok bool) {
	switch {
	case shim.Invoked():
		return shim.Main(), true
	case shellagent.Invoked():
		return shellagent.Main(), true
	case toolserver.Invoked():
		return toolserver.Main(), true
	case codexrelay.Invoked():
		return codexrelay.Main(), true
	case worktree.Invoked():
		return worktree.Main(), true
	case sessions.Invoked():
		return sessions.Main(), true
	}
	return 0, false
}

// Run serves until ctx ends, drains, and then tears down every environment.
func Run(ctx context.Context, env service.Env) error {
	machine, err := host.Examine(env.Config)
	if err != nil {
		return err
	}
	if finding := machine.Sandbox.Unwalled; finding != "" {
		env.Log.Warn("agents are not confined", "finding", finding)
	}
	tools, err := toolserver.Listen(ctx)
	if err != nil {
		return err
	}
	defer tools.Close()
	return run(ctx, env, contracts.Proof(machine.Isolation), func(c *host.Confinement) host.Chooser {
		return machine.Locals(c, tools)
	})
}

// RunOn is Run with each environment on the host that choose returns. Proof is what a kill is worth there.
func RunOn(ctx context.Context, env service.Env, proof contracts.Proof, choose host.Chooser) error {
	return run(ctx, env, proof, func(*host.Confinement) host.Chooser { return choose })
}

// run takes hold of the data folder, and puts the node together.
func run(
	ctx context.Context, env service.Env, proof contracts.Proof, hosts func(*host.Confinement) host.Chooser,
) error {
	cfg := env.Config.Execution
	data, err := filepath.Abs(env.Data)
	if err != nil {
		return err
	}
	records, evidence := filepath.Join(data, environment.RecordsDir), filepath.Join(data, "seen")
	if err := cmp.Or(os.MkdirAll(records, 0o700), os.MkdirAll(evidence, 0o700)); err != nil {
		return fmt.Errorf("%w: give --data a folder that this user can write", err)
	}
	id, unlock, err := presence.Identify(data, cfg, os.Getenv("NATS_CREDS"))
	if err != nil {
		return err
	}
	defer func() { _ = unlock() }()
	confinement, err := host.Confine(env, data)
	if err != nil {
		return err
	}
	defer confinement.Close()
	if err := home.Settle(data, confinement.User); err != nil {
		return err
	}
	defer func() { _ = home.Settle(data, confinement.User) }() // The next start tries again.

	r := environment.Resources{
		Sender: uplink.Sender{
			Bus: env.Bus, Log: env.Log.With("node", id.Name), Node: id.Name, Incarnation: id.Incarnation,
			Evidence: uplink.Evidence(evidence),
		},
		Config: cfg, Data: data, Choose: hosts(confinement), Confinement: confinement,
		Catalog: agents.NewCatalog(env.Config.Agents, confinement.Environ, filepath.Join(data, host.PresetsDir)),
		Keeper:  workspace.NewKeeper(data, id.Name, cfg, os.Environ()),
		Fence:   presence.NewFence(cfg.NodeTTL, env.Resident != nil),
		Gauge:   bus.NewGauge(env.Bus, env.StoreLimits(env.Bus.AskCeiling)),
	}
	r.Keeper.Confine(confinement.User, confinement.Secrets)
	limits := env.Config.Limits
	n := &node{id: id, shared: shared{
		Resources: r, slots: newSlots(cfg.MaxEnvironments), drain: presence.NewDrain(env.Bus, id.Name),
		doors: new(forward.Doors),
		terms: wire.Claim{Isolation: proof, StopTimeout: cfg.StopTimeout, Limits: contracts.Limits{
			Depth: limits.Depth, Tasks: limits.Tasks, Wakeups: limits.Wakeups, Tokens: int64(limits.Tokens), Cost: limits.Cost,
			RunTimeMS: limits.RunTime.Milliseconds(), SilenceMS: limits.Silence.Milliseconds(), Output: int64(limits.Output),
		}},
	}}
	return n.serve(ctx, env)
}

// node is this process, as a member of its pool.
type node struct {
	shared
	id presence.Identity
}

// serve runs the node's parts, and takes them through the stages of a shutdown: taking ends when
// the node is told to shut down, serving when the runs in progress have had their time, and waiting
// when no report may wait for dispatch's answer any more. Reports and heartbeats last until the end.
func (n *node) serve(ctx context.Context, env service.Env) error {
	reporting, stopReporting := context.WithCancel(context.WithoutCancel(ctx))
	defer stopReporting()
	n.Life = reporting
	waiting, stopWaiting := context.WithCancel(reporting)
	defer stopWaiting()
	g, failed := errgroup.WithContext(context.WithoutCancel(ctx))
	serving, stopServing := context.WithCancel(failed)
	defer stopServing()
	taking, stopTaking := context.WithCancel(ctx)
	defer stopTaking()
	context.AfterFunc(serving, stopTaking)

	links := uplink.NewLinks(n.Sender)
	orders, err := links.Listen()
	if err != nil {
		return err
	}
	defer func() { _ = orders.Unsubscribe() }()
	parts, err := serveParts(reporting, n.Bus.Conn, n.Node, n.Keeper)
	if err != nil {
		return err
	}
	defer func() { _ = parts.Unsubscribe() }()
	forwards, err := n.doors.Serve(n.Bus.Conn, n.Node)
	if err != nil {
		return err
	}
	defer func() { _ = forwards.Unsubscribe() }()
	// No marker from before its first claim is about an environment of this process.
	stops := bus.NewBucket[contracts.StopMarker](n.Bus, contracts.BucketStops)
	var earlierStops uint64
	err = retry.Do(taking, n.Log, "read the Stop markers", func() (err error) {
		earlierStops, err = stops.End(taking)
		return err
	})
	if err != nil {
		return err
	}
	heartbeat := presence.Heartbeat{
		Identity: n.id, Bus: n.Bus, Log: n.Log, TTL: n.Config.NodeTTL, Fence: n.Fence, Drain: n.drain,
		Resident: env.Resident, Describe: func() *contracts.Node { return n.describe(taking) },
	}
	if err := heartbeat.Join(taking); err != nil {
		return err
	}
	n.Log.Info("joined", "pool", n.Config.Pool, "isolation", n.terms.Isolation)

	env.Monitor.Read(func(_ context.Context, set monitor.Set) error {
		n.readGauges(taking, set)
		return nil
	})
	g.Go(func() error { return heartbeat.Run(reporting) })
	g.Go(func() error { return n.Gauge.Run(reporting) })
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { n.drain.Watch(taking) })
	watching.Go(func() { links.ShowEvidence(taking) })
	watching.Go(func() { links.WatchStops(reporting, stops, earlierStops) })
	watching.Go(func() {
		defer stopServing()
		<-taking.Done()
		n.awaitQuiet(serving, env.Hurry)
	})
	n.shutdown = stages{taking.Done(), serving.Done(), waiting.Done()}
	in := &intake{shared: n.shared, links: links, agentsAllowed: env.Agents, workers: map[string]*worker{}}
	g.Go(func() error {
		defer stopReporting()
		err := in.run(reporting, serving, taking)
		// The teardowns get time to be reported. If dispatch does not answer, the reports are left in
		// its inbox. If NATS is gone too, dispatch learns of them from the records when the node is back.
		patience := n.Config.CancelGrace + n.Config.KillGrace + times.Exchange
		defer awake.AfterFunc(patience, stopWaiting)()
		defer awake.AfterFunc(patience+times.Exchange, stopReporting)()
		in.working.Wait()
		return err
	})
	env.Ready()
	return g.Wait()
}

// awaitQuiet lets the runs in progress finish, once the node is told to shut down.
// Idle environments end by themselves.
func (n *node) awaitQuiet(ctx context.Context, hurry <-chan struct{}) {
	draining, cancel := awake.WithTimeout(ctx, n.Config.DrainTimeout)
	defer cancel()
	if busy := n.slots.inUse(); busy > 0 && draining.Err() == nil {
		n.Log.Info("draining", "environments", busy, "timeout", n.Config.DrainTimeout.String())
	}
	go func() {
		select {
		case <-hurry:
			cancel()
		case <-draining.Done():
		}
	}()
	_ = n.slots.awaitNoneLive(draining) // The rest are torn down.
	// A teardown has its checkpoint to store. It also waits for dispatch, which may be gone.
	closing, cancelClosing := awake.WithTimeout(draining, n.Config.StopTimeout)
	defer cancelClosing()
	_ = n.slots.shut(closing)
}

// describe is the value of the node's heartbeat.
func (n *node) describe(taking context.Context) *contracts.Node {
	return &contracts.Node{
		Name: n.Node, Incarnation: n.Incarnation, Pool: n.Config.Pool, Isolation: n.terms.Isolation,
		Environments: n.slots.inUse(), MaxEnvironments: n.Config.MaxEnvironments, StartedAt: n.id.StartedAt,
		Draining: taking.Err() != nil || n.drain.Drained(), Agents: n.Catalog.List(),
	}
}

var (
	slotsGauge = monitor.Gauge{Name: "belay_node_slots", Help: "The node's max_environments.", Label: "pool"}
	freeGauge  = monitor.Gauge{
		Name: "belay_node_free_slots", Help: "New threads that the node can take now.", Label: "pool",
	}
	aliveGauge = monitor.Gauge{
		Name: "belay_node_environments", Help: "Agents that are alive on the node, idle ones too.", Label: "pool",
	}
)

func (n *node) readGauges(taking context.Context, set monitor.Set) {
	free := n.slots.room()
	if taking.Err() != nil || n.drain.Drained() {
		free = 0
	}
	set(slotsGauge, float64(n.slots.limit), n.Config.Pool)
	set(freeGauge, float64(free), n.Config.Pool)
	set(aliveGauge, float64(n.slots.inUse()), n.Config.Pool)
}
