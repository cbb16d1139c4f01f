package keep

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/conversation"
	"github.com/belay-run/belay/services/cli/internal/command"
	"github.com/belay-run/belay/services/cli/internal/complete"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/session"
)

func deleteCommand(t *session.Thread) *cobra.Command {
	var yes, stop bool
	cmd := command.OnFolders(t, &cobra.Command{
		Use:   "delete THREAD",
		Short: "Erase a thread for good: its history, its checkpoints and its checkout",
		Long: `Erase a thread and its children for good: their history, attachments, checkpoints
and checkouts. Who decided what, and what was spent, stay in the audit and the usage,
without any text. A folder that was given with --dir is left alone, and so are forks.
The name cannot be used again.`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: complete.Args(t, complete.AllThreads),
	}, func(ctx context.Context, _ []string) error {
		state, err := t.Get(ctx)
		if err == nil {
			err = prepareDelete(ctx, t, state, yes, stop)
		}
		if err != nil && !exit.RefusedAs(err, contracts.CodeDeleted) { // A retry still gets its receipt.
			return err
		}
		receipt, err := t.Do(ctx, &contracts.Delete{})
		if err == nil {
			err = awaitErasure(ctx, t, nil)
		}
		if err != nil {
			return err
		}
		return t.Say(receipt, "deleted %s", t.Name)
	})
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask first")
	cmd.Flags().BoolVar(&stop, "stop", false, "stop the thread first, if it is at work")
	return cmd
}

// prepareDelete gets the user's consent, and ends the thread's agents. Those of an idle
// thread hold leases too, for as long as they are kept warm.
func prepareDelete(ctx context.Context, t *session.Thread, state contracts.Thread, yes, stop bool) error {
	running := slices.DeleteFunc(slices.Clone(state.Children), func(c contracts.Child) bool { return c.Run == "" })
	if atWork := state.Run != "" || len(running) > 0 || conversation.ChildrenOf(state.Children).AtWork(); atWork && !stop {
		return exit.Fail(exit.Refused, string(contracts.CodeBusy), "thread %s is at work", t.Name).
			Try("Wait for it, or give --stop to end that work.")
	}
	question := fmt.Sprintf("Delete %s, with its history and its checkpoints, for good?", t.Name)
	if err := consent(ctx, t, yes, question, ", or use "+t.Suggest("archive %s", t.Name)); err != nil {
		return err
	}
	if !stop {
		if state.LastRun == "" {
			return nil
		}
		return halt(ctx, t, &contracts.Stop{Run: state.LastRun}) // It spares a run that has begun since.
	}
	if err := halt(ctx, t, &contracts.Stop{}); err != nil {
		return err
	}
	for _, c := range running { // The root's Stop spares what a person started on a child.
		if err := halt(ctx, t, &contracts.Stop{Header: contracts.Header{Child: c.Child}}); err != nil {
			return err
		}
	}
	return nil
}

func halt(ctx context.Context, t *session.Thread, stop *contracts.Stop) error {
	receipt, err := t.Issue(ctx, stop)
	if err != nil {
		return err
	}
	settled, err := t.AwaitStop(ctx, receipt)
	if err != nil {
		return err
	}
	return t.StopFailure(settled)
}
