package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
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
		Long:  "Send a message to a thread. The first one creates it, and needs --agent.\nA later one may change the agent, the model, the effort or plan mode, from its own run on.\nA TEXT of - is read from stdin. Put -- before text that starts with a dash.",
		Example: `  belay send fix "fix the tests" --agent codex --dir .
  belay send fix "only the unit tests" --mode steer
  belay send fix "how would you split this file?" --plan --effort high`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: a.complete(a.threadNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			if err := d.read(ctx, a, args[1:]); err != nil {
				return err
			}
			if err := d.complete(); err != nil {
				return err
			}
			if err := a.connect(ctx, local.Running); err != nil {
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
			switch now, _ := a.get(ctx, args[0]); { // Only a remark depends on it.
			case now.WaitsFor != nil:
				a.note("%s", a.absent(args[0], *now.WaitsFor))
			case !now.ResumesAt.IsZero():
				a.note("%s", a.resting(args[0], now.ResumesAt))
			}
			if sent.receipt.Run == "" {
				a.explainPause(sent)
				return a.say(sent.receipt, "message %s queued", sent.receipt.Message)
			}
			return a.say(sent.receipt, "message %s goes to run %s", sent.receipt.Message, sent.receipt.Run)
		},
	}
	a.drafting(cmd, &d, "an empty one")
	cmd.Flags().BoolVar(&wait, "wait", false, "stream the reply, and exit as the run ends")
	return cmd
}

// explainPause says why a message to a paused thread has not started.
func (a *app) explainPause(sent posted) {
	if sent.isMessage() && sent.receipt.Run == "" && sent.before.Status == contracts.StatusPaused && sent.receipt.Seq > sent.before.Seq {
		a.note("The thread is paused, so the message waits until its requests are settled. %s has them, and %s cancels them and starts it.",
			a.belay("show %s", sent.thread), a.belay("queue promote %s %s", a.aimed(sent.thread), sent.receipt.Message))
	}
}

func (a *app) await(ctx context.Context, sent posted) error {
	err := a.newFollower(sent, &answers{ended: true}, nil).follow(ctx)
	if errors.Is(err, context.Canceled) {
		return explain(err).try("The thread goes on. %s ends it.", a.belay("stop %s", a.aimed(sent.thread)))
	}
	return err
}
