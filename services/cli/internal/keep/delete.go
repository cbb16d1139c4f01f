package keep

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/command"
	"github.com/belay-run/belay/services/cli/internal/complete"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/session"
)

func deleteCommand(t *session.Thread) *cobra.Command {
	var (
		yes    bool
		remove contracts.Delete
	)
	cmd := command.OnFolders(t, &cobra.Command{
		Use:   "delete THREAD",
		Short: "Erase a thread for good: its history, its checkpoints and its checkout",
		Long: `Erase a thread and its children for good: their history, attachments, checkpoints
and checkouts. Who decided what, and what was spent, stay in the audit and the usage,
without any text. A folder that was given with --dir is left alone, and so are forks.
The name cannot be used again.`,
		ValidArgsFunction: complete.Args(t, complete.AllThreads),
	}, func(ctx context.Context, _ []string) error {
		state, err := t.Get(ctx)
		if err == nil {
			question := fmt.Sprintf("Delete %s, with its history and its checkpoints, for good?", t.Name)
			err = consent(ctx, t, yes, question, ", or use "+t.Suggest("archive %s", t.Name))
		}
		if err != nil && !exit.RefusedAs(err, contracts.CodeDeleted) { // A retry still gets its receipt.
			return err
		}
		receipt, err := t.Do(ctx, &remove)
		if exit.RefusedAs(err, contracts.CodeBusy) && !remove.Stop && state.Status != contracts.StatusQuarantined {
			return exit.Explain(err).Try("To end its work, give --stop.")
		}
		if err == nil {
			err = awaitDeleted(ctx, t, &remove, receipt)
		}
		if err == nil {
			err = awaitErasure(ctx, t, nil)
		}
		if err != nil {
			return err
		}
		return t.Say(receipt, "deleted %s", t.Name)
	})
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask first")
	cmd.Flags().BoolVar(&remove.Stop, "stop", false, "stop the thread first, if it is at work")
	return cmd
}

// awaitDeleted waits while Belay ends the thread's agents, if it has any.
func awaitDeleted(ctx context.Context, t *session.Thread, remove *contracts.Delete, receipt contracts.Receipt) error {
	lost, err := session.Await(ctx, t, "the agent's processes to end", func(ctx context.Context) (string, error) {
		for e, err := range t.Client.Watch(ctx, t.Name, receipt.Seq-1) {
			if lost, ok := e.Data.(*contracts.ThreadQuarantined); ok {
				return lost.Detail, nil
			}
			if _, deleted := e.Data.(*contracts.ThreadDeleted); deleted || err != nil {
				return "", err
			}
		}
		return "", ctx.Err()
	})
	switch {
	case err != nil && !exit.RefusedAs(err, contracts.CodeDeleted):
		return exit.Explain(err).Try("The delete stands. To wait for it, repeat it with --id %s.", receipt.ID)
	case lost != "":
		t.Note("The delete stands, and is carried out once the agent is known to be dead.")
		return t.StopFailure(&contracts.StopSettled{Outcome: contracts.StopFailed, Detail: lost})
	}
	// The tombstone can be seen before the work items of its erasure are stored. A receipt comes
	// after them. It is a refusal if another delete was accepted first.
	if _, err := t.Issue(ctx, remove); !exit.RefusedAs(err, contracts.CodeDeleted) {
		return err
	}
	return nil
}
