package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/services/cli/internal/local"
)

func (a *app) send() *cobra.Command {
	var (
		d    draft
		wait bool
	)
	cmd := &cobra.Command{
		Use:   "send THREAD TEXT...",
		Short: "Send a message to a thread; the first one creates it",
		Long:  "Send a message to a thread. The first one creates it, and needs --agent.\nA TEXT of - is read from stdin. Put -- before text that starts with a dash.",
		Example: `  belay send fix "fix the tests" --agent codex --dir .
  belay send fix "only the unit tests" --mode steer`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: a.complete(a.threadNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			if err := d.compose(args[1:]); err != nil {
				return err
			}
			if err := a.connect(ctx, local.Running, ""); err != nil {
				return err
			}
			sent, err := a.post(ctx, args[0], &d)
			switch {
			case err != nil:
				return err
			case wait:
				return a.await(ctx, sent)
			}
			a.warnIfBrief()
			if sent.receipt.Run == "" {
				return a.say(sent.receipt, "message %s queued", sent.receipt.Message)
			}
			return a.say(sent.receipt, "message %s goes to run %s", sent.receipt.Message, sent.receipt.Run)
		},
	}
	a.drafting(cmd, &d, "an empty one")
	cmd.Flags().BoolVar(&wait, "wait", false, "stream the reply, and exit as the run ends")
	return cmd
}

func (a *app) await(ctx context.Context, sent posted) error {
	err := a.follow(ctx, sent, nil)
	if errors.Is(err, context.Canceled) {
		return explain(err).try("The thread goes on. %s ends it.", a.belay("stop %s", sent.thread))
	}
	return err
}
