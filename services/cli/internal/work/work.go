// Package work has the subcommands that set an agent to work, steer it and stop it.
package work

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wording"
	"github.com/belay-run/belay/services/cli/internal/command"
	"github.com/belay-run/belay/services/cli/internal/complete"
	"github.com/belay-run/belay/services/cli/internal/describe"
	"github.com/belay-run/belay/services/cli/internal/draft"
	"github.com/belay-run/belay/services/cli/internal/follow"
	"github.com/belay-run/belay/services/cli/internal/input"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/session"
	"github.com/belay-run/belay/services/cli/internal/signals"
)

// Commands returns the group "Work".
func Commands(s *session.Session, interrupts *signals.Handler) []*cobra.Command {
	return []*cobra.Command{
		follow.Run(s.Thread(), interrupts),
		send(s.Thread()),
		stop(s.Thread()),
		approve(s.Thread()),
		deny(s.Thread()),
		answer(s.Thread()),
		queue(s),
		schedule(s),
		fork(s.Thread()),
		rewind(s.Thread()),
	}
}

func send(t *session.Thread) *cobra.Command {
	var d draft.Draft
	var wait bool
	cmd := command.WithChild(t, &cobra.Command{
		Use:   "send THREAD TEXT...",
		Short: "Send a message to a thread; the first one creates it",
		Long: `Send a message to a thread. The first one creates it, and needs --agent.
A later one may change the agent, the model, the effort or plan mode, from its own run on.
A TEXT of - is read from stdin. Put -- before text that starts with a dash.

A setting that the agent lacks exits 3 with the choices that it has, and the message is
dropped. If the thread had that setting already, the message stays queued behind a hold.
--wait ends with the message's own run, and follows it through a pause or a usage limit.`,
		Example: `  belay send fix "fix the tests" --agent codex --dir .
  belay send fix "only the unit tests" --mode steer
  belay send fix "how would you split this file?" --plan --effort high`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: complete.Args(t, complete.Threads),
		PreRunE: func(cmd *cobra.Command, args []string) error {
			if err := d.Read(cmd.Context(), t, args[1:]); err != nil {
				return err
			}
			return d.Check()
		},
		RunE: command.OnThread(t, local.Running, func(ctx context.Context, _ []string) error {
			before, err := d.Pack(ctx, t)
			if err != nil {
				return err
			}
			receipt, err := t.Do(ctx, &d.Send)
			if err != nil {
				return err
			}
			sent := follow.Posted{Receipt: receipt, Before: before}
			if wait {
				return follow.Await(ctx, t, sent)
			}
			return reportSent(ctx, t, sent)
		}),
	})
	d.AddFlags(cmd, t, "an empty one")
	cmd.Flags().BoolVar(&wait, "wait", false, "stream the reply, and exit as the run ends")
	return cmd
}

// reportSent says where a message has gone, and what keeps it waiting, if anything does.
func reportSent(ctx context.Context, t *session.Thread, sent follow.Posted) error {
	t.WarnIfOnDemand()
	switch now, _ := t.Get(ctx); { // Only a remark depends on it.
	case now.WaitsFor != nil:
		t.Remark(describe.Absence(t, *now.WaitsFor))
	case !now.ResumesAt.IsZero():
		t.Remark(describe.UsageLimit(t, now.ResumesAt))
	}
	receipt := sent.Receipt
	if receipt.Run == "" {
		follow.ExplainPause(t, sent)
		return t.Say(receipt, "message %s queued", receipt.Message)
	}
	return t.Say(receipt, "message %s goes to run %s", receipt.Message, receipt.Run)
}

func stop(t *session.Thread) *cobra.Command {
	var stop contracts.Stop
	cmd := command.Sending(t, &cobra.Command{
		Use:               "stop THREAD",
		Short:             "End the run, its children and all their processes, and hold the queue",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: complete.Args(t, complete.Threads),
		RunE: command.OnThread(t, local.Running, func(ctx context.Context, _ []string) error {
			receipt, err := t.Do(ctx, &stop)
			if err != nil {
				return err
			}
			if err := t.Say(receipt, "Stop %s accepted", receipt.ID); err != nil {
				return err
			}
			settled, err := t.AwaitStop(ctx, receipt)
			if err != nil {
				return err
			}
			return cmp.Or(t.Say(settled, "%s", wording.Stop(settled)), t.StopFailure(settled))
		}),
	})
	cmd.Flags().StringVar(&stop.Run, "run", "", "do nothing if a `run` later than this one exists")
	return command.WithChild(t, cmd)
}

func queue(s *session.Session) *cobra.Command {
	return command.Parent("queue", "List and change the messages that wait on a thread",
		queueList(s.Thread()),
		queueEdit(s.Thread()),
		queueMove(s.Thread()),
		command.Simple(s.Thread(), command.Verb{
			Use:   "remove THREAD MESSAGE",
			Short: "Take a message out of the queue",
			Args:  []complete.Lookup{complete.Threads, complete.Messages},
			Need:  local.History,
			Child: true,
			Make:  func(args []string) contracts.Command { return &contracts.Remove{Message: args[1]} },
			Done:  "removed",
		}),
		command.Simple(s.Thread(), command.Verb{
			Use:   "promote THREAD MESSAGE",
			Short: "Steer with a queued message now",
			Args:  []complete.Lookup{complete.Threads, complete.Messages},
			Need:  local.Running,
			Child: true,
			Make:  func(args []string) contracts.Command { return &contracts.Promote{Message: args[1]} },
			Done:  "promoted",
		}),
		command.Simple(s.Thread(), command.Verb{
			Use:   "resume THREAD",
			Short: "Release the hold that a Stop or a failure put on the queue",
			Args:  []complete.Lookup{complete.Threads},
			Need:  local.Running,
			Child: true,
			Make:  func([]string) contracts.Command { return &contracts.Resume{} },
			Done:  "resumed",
		}),
	)
}

func queueList(t *session.Thread) *cobra.Command {
	return command.WithChild(t, &cobra.Command{
		Use:               "list THREAD",
		Aliases:           []string{"ls"},
		Short:             "List the messages, in the order that they will run",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: complete.Args(t, complete.Threads),
		RunE: command.OnThread(t, local.History, func(ctx context.Context, _ []string) error {
			state, err := t.Get(ctx)
			if err != nil {
				return err
			}
			if state.Held && !t.JSON {
				t.Note("The queue is held. %s releases it.", t.Suggest("queue resume %s", t.Args()))
			}
			result := map[string]any{"held": state.Held, "queue": state.Queue}
			return t.Table(result, describe.Queue(state.Queue), "The queue is empty.")
		}),
	})
}

func queueEdit(t *session.Thread) *cobra.Command {
	cmd := command.Sending(t, &cobra.Command{
		Use:               "edit THREAD MESSAGE TEXT...",
		Short:             "Replace a message's text; - reads stdin",
		Args:              cobra.MinimumNArgs(3),
		ValidArgsFunction: complete.Args(t, complete.Threads, complete.Messages),
		RunE: command.OnThread(t, local.History, func(ctx context.Context, args []string) error {
			text, err := input.Text(ctx, t, args[2:]...)
			if err != nil {
				return err
			}
			return t.DoAndSay(ctx, &contracts.Edit{Message: args[1], Text: text}, "edited %s", args[1])
		}),
	})
	return command.WithChild(t, cmd)
}

func queueMove(t *session.Thread) *cobra.Command {
	var before string
	cmd := command.Simple(t, command.Verb{
		Use:   "move THREAD MESSAGE",
		Short: "Move a message before another, or to the end",
		Args:  []complete.Lookup{complete.Threads, complete.Messages},
		Need:  local.History,
		Child: true,
		Make:  func(args []string) contracts.Command { return &contracts.Move{Message: args[1], Before: before} },
		Done:  "moved",
	})
	cmd.Flags().StringVar(&before, "before", "", "the `message` that is to follow it")
	complete.Flag(cmd, "before", t, complete.Messages)
	return cmd
}
