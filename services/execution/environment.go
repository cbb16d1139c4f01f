package execution

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/bus"
	"github.com/belay-run/belay/pkg/retry"
	"github.com/belay-run/belay/pkg/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
	"github.com/belay-run/belay/services/execution/internal/driver"
	"github.com/belay-run/belay/services/execution/internal/toolserver"
)

// Why an environment ends. Any other cause is a failure, in words for the user.
var (
	errOrdered  = errors.New("dispatch ordered a teardown")
	errIdle     = errors.New("the environment was idle")
	errShutdown = errors.New("the node was shut down")
)

// crash is the cause when the agent went away by itself.
type crash struct{ error }

// environment is an agent's process tree, from the claim to the release.
type environment struct {
	node  *node
	seat  wire.Seat
	log   *slog.Logger
	link  *link
	epoch uint64
	// term is the heart's, from when dispatch last said that the epoch is this node's.
	term uint64

	// ctx ends when the environment must be torn down. The first cause stands.
	ctx context.Context
	end context.CancelCauseFunc
	// gone is closed after the teardown.
	gone chan struct{}

	outbox *outbox
	// finish stops the environment's goroutines.
	finish func()

	// tree and agent are nil if the start failed before them.
	tree  Tree
	agent *driver.Agent
	// transcript goes before the first prompt of an agent that has no memory.
	transcript string

	// passed is the last order given to the agent.
	passed uint64
	// replied and settled are those of the turn in progress, or nil.
	replied, settled <-chan struct{}
}

// open makes the environment that a claim was granted for, and starts its agent.
// If that fails, the environment has ended.
func (w *worker) open(orders wire.Orders, term uint64) *environment {
	n := w.node
	e := &environment{node: n, seat: w.seat, log: w.log, link: w.link, epoch: orders.Epoch, term: term, gone: make(chan struct{}), outbox: newOutbox()}
	e.ctx, e.end = context.WithCancelCause(context.WithoutCancel(n.serving))
	unwatch := context.AfterFunc(n.serving, func() { e.end(errShutdown) })
	alive, die := context.WithCancel(n.reporting)
	e.finish = func() {
		unwatch()
		die()
		close(e.gone)
	}
	go e.pump(alive, orders.Reports)

	if w.link.attach(e); !e.ended() && orders.Launch != nil {
		if err := e.start(alive, *orders.Launch); err != nil {
			e.end(fmt.Errorf("agent %s could not start: %w", orders.Launch.Agent, err))
		}
	}
	return e
}

func (e *environment) ended() bool { return e.ctx.Err() != nil }

// start starts the agent. Alive lasts until its teardown is over.
func (e *environment) start(alive context.Context, order wire.Launch) error {
	n := e.node
	ctx, cancel := context.WithTimeoutCause(e.ctx, n.config.StartTimeout,
		fmt.Errorf("it opened no session in %s: check that its command speaks ACP, or raise execution.start_timeout", n.config.StartTimeout))
	defer cancel()

	spawned := make(chan struct{})
	tools, err := n.machine.OfferTools(alive, order.Tools, e.backend(spawned))
	if err != nil {
		return err
	}
	launch, err := n.catalog.Launch(order.Agent, agents.Options{Model: order.Model, ToolServer: &tools})
	if err != nil {
		return err
	}
	dir, err := n.workspace(e.seat, order.Workspace)
	if err != nil {
		return err
	}
	if err := e.takeLease(ctx); err != nil {
		return err
	}
	if err := e.spawn(launch, dir); err != nil {
		return err
	}
	close(spawned)
	ready, err := e.agent.Open(ctx, dir, order.Session)
	if err != nil {
		return err
	}
	if ready.Restored == "" && order.History > 0 {
		if e.transcript, err = e.transcribe(ctx, order.History); err != nil {
			return err
		}
		ready.Restored = "transcript"
	}
	ready.Epoch = e.epoch
	e.outbox.Put(wire.Item{Ready: &ready})
	return nil
}

// backend leads the MCP server's calls to the agent's driver. Only the agent has
// the token, so by the first call, spawned is closed or about to be.
func (e *environment) backend(spawned <-chan struct{}) toolserver.Backend {
	backend := toolserver.Backend{
		Ask: func(ctx context.Context, ask contracts.Ask) wire.Outcome {
			<-spawned
			return e.agent.Ask(ctx, ask)
		},
		Task: func(ctx context.Context, call wire.TaskCall, patience time.Duration) ([]contracts.Task, error) {
			<-spawned
			return e.agent.Task(ctx, call, patience)
		},
	}
	for _, agent := range e.node.catalog.List() {
		if agent.Problem == "" {
			backend.Agents = append(backend.Agents, agent.Name)
		}
	}
	return backend
}

func (e *environment) spawn(launch agents.Launch, dir string) error {
	n := e.node
	tree, err := n.heart.start(Spec{
		Path: launch.Path, Args: launch.Args, Env: launch.Env, Dir: dir,
		KillGrace: n.config.KillGrace, Record: n.recordOf(e.seat, e.epoch),
	})
	if err != nil {
		return err
	}
	broken := make(chan error, 1)
	stdin, stdout := tree.Pipes()
	e.tree, e.agent = tree, driver.Start(launch, stdin, stdout, e.outbox, func(err error) {
		select {
		case broken <- err:
		default:
		}
	})
	go func() { e.end(crash{awaitCrash(e.ctx, tree, broken)}) }()
	return nil
}

func awaitCrash(ctx context.Context, tree Tree, broken <-chan error) error {
	var cause error
	// A dying agent's pipes close a moment before its exit is known, which says more.
	var moment <-chan time.Time
	for {
		select {
		case <-tree.Exited():
			return fmt.Errorf("the agent ended: %s", tree.ExitReason())
		case cause = <-broken:
			broken, moment = nil, time.After(250*time.Millisecond)
		case <-moment:
			return cause
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// confirm asks dispatch again if the heartbeat has lapsed since the claim, as it
// may have given up on the environment. If it has, the answer ends ctx.
func (e *environment) confirm(ctx context.Context) error {
	term, err := e.node.heart.await(ctx)
	if err != nil || term == e.term {
		return err
	}
	if _, err := e.link.exchange(ctx, wire.Report{}); err != nil {
		return err
	}
	e.term = term
	return ctx.Err()
}

// takeLease replaces a lease of an earlier epoch. Dispatch grants a new epoch
// only once the one before is released or recovered.
func (e *environment) takeLease(ctx context.Context) error {
	n := e.node
	lease := &contracts.Lease{Node: n.name, Incarnation: n.incarnation, Epoch: e.epoch, Since: time.Now().UTC()}
	return retry.Do(ctx, e.log, "take the lease", func() error {
		if err := e.confirm(ctx); err != nil {
			return err
		}
		err := n.leases.Update(ctx, e.seat.Key(), e.epoch, 0, func(*contracts.Lease) (*contracts.Lease, error) {
			if !n.heart.lasts(e.term) {
				return nil, errLapsed
			}
			return lease, nil
		})
		if errors.Is(err, bus.ErrSuperseded) {
			return retry.Permanent(errors.New("a later environment holds the thread's lease"))
		}
		return err
	})
}
