package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/story"
)

func (a *app) delete() *cobra.Command {
	var yes, stop bool
	cmd := a.onFolders(&cobra.Command{
		Use:   "delete THREAD",
		Short: "Erase a thread for good: its history, its checkpoints and its checkout",
		Long: `Erase a thread and its children for good: their history, attachments, checkpoints
and checkouts. Who decided what, and what was spent, stay in the audit and the usage,
without any text. A folder that was given with --dir is left alone, and so are forks.
The name cannot be used again.`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(a.anyThreadNames),
	}, func(ctx context.Context, args []string) error {
		thread, err := a.client.Get(ctx, args[0])
		if err == nil {
			err = a.clear(ctx, thread, yes, stop)
		}
		if err != nil && !refusedAs(err, contracts.CodeDeleted) { // A retry still gets its receipt.
			return err
		}
		receipt, err := a.do(ctx, args[0], &contracts.Delete{})
		if err == nil {
			err = a.awaitErasure(ctx, args[0], nil)
		}
		if err != nil {
			return err
		}
		return a.say(receipt, "deleted %s", args[0])
	})
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask first")
	cmd.Flags().BoolVar(&stop, "stop", false, "stop the thread first, if it is at work")
	return cmd
}

// clear gets the user's consent, and ends the thread's agents. Those of an idle
// thread hold leases too, for as long as they are kept warm.
func (a *app) clear(ctx context.Context, t contracts.Thread, yes, stop bool) error {
	running := slices.DeleteFunc(slices.Clone(t.Children), func(c contracts.Child) bool { return c.Run == "" })
	if atWork := t.Run != "" || len(running) > 0 || story.CastOf(t.Children).AtWork(); atWork && !stop {
		return fail(exitRefused, string(contracts.CodeBusy), "thread %s is at work", t.Thread).try("Wait for it, or give --stop to end that work.")
	}
	question := fmt.Sprintf("Delete %s, with its history and its checkpoints, for good?", t.Thread)
	if err := a.consent(ctx, yes, question, ", or use "+a.belay("archive %s", t.Thread)); err != nil {
		return err
	}
	if !stop {
		if t.LastRun == "" {
			return nil
		}
		return a.halt(ctx, t.Thread, &contracts.Stop{Run: t.LastRun}) // It spares a run that has begun since.
	}
	if err := a.halt(ctx, t.Thread, &contracts.Stop{}); err != nil {
		return err
	}
	for _, c := range running { // The root's Stop spares what a person started on a child.
		if err := a.halt(ctx, t.Thread, &contracts.Stop{Header: contracts.Header{Child: c.Child}}); err != nil {
			return err
		}
	}
	return nil
}

func (a *app) halt(ctx context.Context, thread string, stop *contracts.Stop) error {
	receipt, err := a.issue(ctx, thread, stop)
	if err != nil {
		return err
	}
	settled, err := a.awaitStop(ctx, thread, receipt)
	if err != nil {
		return err
	}
	return a.stopFailure(thread, settled)
}
