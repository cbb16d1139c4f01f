package cli

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wording"
	"github.com/belay-run/belay/services/cli/internal/local"
)

func (a *app) queue() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "queue",
		Short: "List and change the messages that wait on a thread",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	for _, sub := range []*cobra.Command{a.queueList(), a.queueEdit(), a.queueMove(), a.queueRemove(), a.queuePromote(), a.queueResume()} {
		cmd.AddCommand(a.aiming(sub))
	}
	return cmd
}

func (a *app) queueList() *cobra.Command {
	return &cobra.Command{
		Use:               "list THREAD",
		Aliases:           []string{"ls"},
		Short:             "List the messages, in the order that they will run",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(a.threadNames),
		RunE: a.connected(local.History, func(ctx context.Context, args []string) error {
			thread, err := a.get(ctx, args[0])
			if err != nil {
				return err
			}
			if thread.Held && !a.json {
				a.note("The queue is held. %s releases it.", a.belay("queue resume %s", a.aimed(args[0])))
			}
			return a.table(map[string]any{"held": thread.Held, "queue": thread.Queue}, queueRows(thread.Queue), "The queue is empty.")
		}),
	}
}

func queueRows(queue []contracts.Queued) [][]string {
	rows := [][]string{{"MESSAGE", "LANE", "TEXT"}}
	for _, q := range queue {
		rows = append(rows, []string{q.ID, string(q.Lane), cmp.Or(wording.StandIn(q.Message), contracts.Abridge(q.Text, 100))})
	}
	return rows
}

// aboutMessage makes a subcommand whose arguments start with THREAD MESSAGE.
func (a *app) aboutMessage(use, short string, args cobra.PositionalArgs, need local.Need, do action) *cobra.Command {
	return a.commanding(&cobra.Command{
		Use: use, Short: short, Args: args, ValidArgsFunction: a.complete(a.threadNames, a.messageIDs), RunE: a.connected(need, do),
	})
}

func (a *app) queueEdit() *cobra.Command {
	return a.aboutMessage("edit THREAD MESSAGE TEXT...", "Replace a message's text; - reads stdin", cobra.MinimumNArgs(3), local.History,
		func(ctx context.Context, args []string) error {
			text, err := a.textOf(ctx, args[2:])
			if err != nil {
				return err
			}
			return a.command(ctx, args[0], &contracts.Edit{Message: args[1], Text: text}, "edited %s", args[1])
		})
}

func (a *app) queueMove() *cobra.Command {
	var before string
	cmd := a.aboutMessage("move THREAD MESSAGE", "Move a message before another, or to the end", cobra.ExactArgs(2), local.History,
		func(ctx context.Context, args []string) error {
			return a.command(ctx, args[0], &contracts.Move{Message: args[1], Before: before}, "moved %s", args[1])
		})
	cmd.Flags().StringVar(&before, "before", "", "the `message` that is to follow it")
	completeFlag(cmd, "before", a.choices(a.messageIDs))
	return cmd
}

func (a *app) queueRemove() *cobra.Command {
	return a.aboutMessage("remove THREAD MESSAGE", "Take a message out of the queue", cobra.ExactArgs(2), local.History,
		func(ctx context.Context, args []string) error {
			return a.command(ctx, args[0], &contracts.Remove{Message: args[1]}, "removed %s", args[1])
		})
}

func (a *app) queuePromote() *cobra.Command {
	return a.aboutMessage("promote THREAD MESSAGE", "Steer with a queued message now", cobra.ExactArgs(2), local.Running,
		func(ctx context.Context, args []string) error {
			return a.command(ctx, args[0], &contracts.Promote{Message: args[1]}, "promoted %s", args[1])
		})
}

func (a *app) queueResume() *cobra.Command {
	return a.commanding(&cobra.Command{
		Use:               "resume THREAD",
		Short:             "Release the hold that a Stop or a failure put on the queue",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(a.threadNames),
		RunE: a.connected(local.Running, func(ctx context.Context, args []string) error {
			return a.command(ctx, args[0], &contracts.Resume{}, "resumed %s", a.aimed(args[0]))
		}),
	})
}
