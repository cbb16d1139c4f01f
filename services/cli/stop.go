package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/story"
)

func (a *app) stop() *cobra.Command {
	var stop contracts.Stop
	cmd := a.commanding(&cobra.Command{
		Use:               "stop THREAD",
		Short:             "End the run, its children and all their processes, and hold the queue",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(a.threadNames),
		RunE: a.connected(local.Running, func(ctx context.Context, args []string) error {
			receipt, err := a.do(ctx, args[0], &stop)
			if err != nil {
				return err
			}
			if err := a.say(receipt, "Stop %s accepted", receipt.ID); err != nil {
				return err
			}
			settled, err := a.awaitStop(ctx, args[0], receipt)
			if err != nil {
				return err
			}
			if err := a.say(settled, "%s", story.Stop(settled)); err != nil {
				return err
			}
			return a.stopFailure(args[0], settled)
		}),
	})
	cmd.Flags().StringVar(&stop.Run, "run", "", "do nothing if a `run` later than this one exists")
	return cmd
}

func (a *app) awaitStop(ctx context.Context, thread string, receipt contracts.Receipt) (*contracts.StopSettled, error) {
	settled, err := awaited(ctx, a, thread, "the agent's processes to end", func(ctx context.Context) (*contracts.StopSettled, error) {
		return a.client.AwaitStop(ctx, thread, receipt)
	})
	if err != nil {
		return nil, explain(err).try("The Stop stands. To wait for its outcome: %s", a.belay("stop %s --id %s", a.aimed(thread), receipt.ID))
	}
	return settled, nil
}

func (a *app) stopFailure(thread string, settled *contracts.StopSettled) error {
	if settled.Outcome != contracts.StopFailed {
		return nil
	}
	return fail(exitStopFailed, "stop_failed", "the agent may still be alive, so the thread is quarantined: %s", settled.Detail).
		try("Bring its node back, or make sure that the agent is dead and run %s. If it is a child's, as %s tells, name that with --child.",
			a.belay("recover %s", a.aimed(thread)), a.belay("show %s", thread))
}
