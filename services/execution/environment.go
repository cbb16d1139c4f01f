package execution

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
	"github.com/belay-run/belay/services/execution/internal/driver"
	"github.com/belay-run/belay/services/execution/internal/preview"
	"github.com/belay-run/belay/services/execution/internal/sessions"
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
	held *held
	seen *deposition

	// ctx ends when the environment must be torn down. The first cause stands.
	ctx context.Context
	end context.CancelCauseFunc
	// gone is closed after the teardown.
	gone chan struct{}

	outbox *outbox
	// dispose stops the environment's goroutines.
	dispose func()

	// files, tree and agent are nil if the start failed before them.
	files *files
	// tree is the setup command's, and then the agent's. outputRead is closed at the end of its output.
	tree       Tree
	outputRead <-chan struct{}
	agent      *driver.Agent
	// layout says where the agent keeps its sessions. It is set before the agent can name one.
	layout sessions.Layout
	// transcript goes before the first prompt of an agent that has no memory.
	transcript string

	// unprompted is set from the claim of a run until its agent has the prompt.
	unprompted bool
	// passed is the last order given to the agent.
	passed uint64
	// replied and settled are those of the turn in progress, or nil.
	replied, settled <-chan struct{}
}

// open makes the environment that a claim was granted for, and starts its agent.
// If that fails, the environment has ended.
func (w *worker) open(j *job, orders wire.Orders, term uint64) *environment {
	n := w.node
	e := &environment{
		node: n, seat: w.seat, log: w.log, link: w.link, epoch: orders.Epoch, term: term,
		held: holding(j), seen: n.witness.depose(w.seat), gone: make(chan struct{}), outbox: newOutbox(), unprompted: true,
	}
	e.ctx, e.end = context.WithCancelCause(context.WithoutCancel(n.serving))
	n.slots.follow(e.ctx)
	unwatch := context.AfterFunc(n.serving, func() { e.end(errShutdown) })
	alive, die := context.WithCancel(n.reporting)
	e.dispose = func() {
		unwatch()
		die()
		e.seen.close()
		close(e.gone)
	}
	go e.pump(alive, orders.Reports)

	if w.link.attach(e); !e.ended() && orders.Launch != nil {
		if err := e.start(alive, *orders.Launch); err != nil {
			e.end(err)
		}
	}
	return e
}

func (e *environment) ended() bool { return e.ctx.Err() != nil }

// start makes the workspace, and starts the agent in it. Alive lasts until the teardown is over.
func (e *environment) start(alive context.Context, order wire.Launch) error {
	failed := func(err error) error {
		if driver.FailureOf(err).Cause == contracts.CauseUnsupported {
			return err // It names the agent, and the choice is at fault.
		}
		return fmt.Errorf("agent %s could not start: %w", order.Agent, err)
	}
	n, spawned := e.node, make(chan struct{})
	if only := n.config.Projects; len(only) > 0 && !slices.Contains(only, e.seat.Project) {
		return fmt.Errorf("node %s of pool %s does not serve project %s: start a thread in another pool, or add the project to execution.projects", n.name, n.config.Pool, e.seat.Project)
	}
	tools, err := n.machine.OfferTools(alive, order.Tools, e.backend(spawned))
	if err != nil {
		return failed(err)
	}
	launch, err := n.catalog.Launch(order.Agent, agents.Options{Model: order.Model, Effort: order.Effort, Plan: order.Plan, ToolServer: &tools})
	if _, ok := errors.AsType[agents.UnsupportedError](err); ok {
		return &driver.Failure{Cause: contracts.CauseUnsupported, Text: err.Error()}
	}
	if err == nil {
		err = e.takeLease()
	}
	if err != nil {
		return failed(err)
	}
	e.outbox.hide(launch.Secrets)
	launch.Reverts, e.layout = order.Reverts, launch.Sessions
	if err := e.prepare(&order); err != nil {
		return fmt.Errorf("the workspace could not be prepared: %w", err)
	}
	if err := e.startAgent(order, launch, spawned); err != nil {
		return failed(err)
	}
	return nil
}

// startAgent spawns the agent, and opens its session.
func (e *environment) startAgent(order wire.Launch, launch agents.Launch, spawned chan<- struct{}) error {
	timeout := e.node.config.StartTimeout
	ctx, cancel := awake.WithTimeoutCause(e.ctx, timeout,
		fmt.Errorf("it opened no session in %s: check that its command speaks ACP, or raise execution.start_timeout", timeout))
	defer cancel()
	if err := e.confirm(ctx); err != nil {
		return err
	}
	if err := e.spawn(launch.In(e.files.Path())); err != nil {
		return err
	}
	close(spawned)
	ready, err := e.agent.Open(ctx, e.files.Path(), order.Session)
	if err == nil {
		err = e.note(ready.Session)
	}
	if err != nil {
		return err
	}
	e.agent.Follow(e.tree.Stderr, ready.Restored != "", order.Reported)
	if ready.Restored == "" && (order.History > 0 || order.Inherited != "") {
		if e.transcript, err = e.transcribe(ctx, order); err != nil {
			return err
		}
		ready.Restored = "transcript"
	}
	ready.Epoch, ready.Checkpoints, ready.Commits = e.epoch, true, true
	e.outbox.Put(wire.Item{Ready: &ready})
	return nil
}

// startTree starts a tree in the workspace. The environment has one at a time.
func (e *environment) startTree(path string, args, env []string) (Tree, error) {
	n := e.node
	spec, err := e.confined(Spec{Path: path, Args: args, Env: env, Dir: e.files.Path(), KillGrace: n.config.KillGrace, Record: n.recordOf(e.seat, e.epoch)})
	if err != nil {
		return nil, err
	}
	return n.heart.start(spec)
}

func (e *environment) spawn(launch agents.Launch) error {
	tree, err := e.startTree(launch.Path, launch.Args, launch.Env)
	if err != nil {
		return err
	}
	launch.Peek = func(paths []string, plans string) ([]preview.File, error) { return e.files.Peek(e.ctx, paths, plans) }
	broken := make(chan error, 1)
	stdin, stdout := tree.Pipes()
	e.tree, e.agent = tree, driver.Start(launch, stdin, stdout, e.outbox, func(err error) {
		select {
		case broken <- err:
		default:
		}
	})
	e.outputRead = e.agent.Drained()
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
