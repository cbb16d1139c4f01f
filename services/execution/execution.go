package execution

import (
	"context"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/services/execution/internal/sessions"
	"github.com/belay-run/belay/services/execution/internal/shellagent"
	"github.com/belay-run/belay/services/execution/internal/shim"
	"github.com/belay-run/belay/services/execution/internal/toolserver"
	"github.com/belay-run/belay/services/execution/internal/worktree"
)

// Reexec runs the shim, the shell agent, the MCP bridge, git's worker or the remover of sessions
// if this process was started as one. A program that calls Run must call Reexec first, and
// exit with code if ok.
func Reexec() (code int, ok bool) {
	switch {
	case shim.Invoked():
		return shim.Main(), true
	case shellagent.Invoked():
		return shellagent.Main(), true
	case toolserver.Invoked():
		return toolserver.Main(), true
	case worktree.Invoked():
		return worktree.Main(), true
	case sessions.Invoked():
		return sessions.Main(), true
	}
	return 0, false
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
	hearing, stopHearing := context.WithCancel(reporting)
	defer stopHearing()
	g, failed := errgroup.WithContext(context.WithoutCancel(ctx))
	serving, stopServing := context.WithCancel(failed)
	defer stopServing()
	ctx, stopTaking := context.WithCancel(ctx)
	defer stopTaking()
	context.AfterFunc(serving, stopTaking)
	n.taking, n.serving, n.hearing, n.reporting = ctx, serving, hearing, reporting

	orders, err := n.listen()
	if err != nil {
		return err
	}
	defer func() { _ = orders.Unsubscribe() }()
	parts, err := serveParts(reporting, n.bus.Conn, n.name, n.keeper)
	if err != nil {
		return err
	}
	defer func() { _ = parts.Unsubscribe() }()
	// No marker from before its first claim is about an environment of this process.
	var earlierStops uint64
	if err := retry.Do(ctx, n.log, "read the Stop markers", func() (err error) {
		earlierStops, err = n.stops.End(ctx)
		return err
	}); err != nil {
		return err
	}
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
	watching.Go(func() { n.testify(ctx) })
	watching.Go(func() { n.watchStops(reporting, earlierStops) })
	watching.Go(func() {
		defer stopServing()
		<-ctx.Done()
		n.awaitQuiet(env.Hurry)
	})
	g.Go(func() error {
		defer stopReporting()
		defer n.awaitWorkers(stopHearing, stopReporting)
		return n.takeWork()
	})
	env.Ready()
	return g.Wait()
}
