// Package work has the subcommands that set an agent to work, steer it and stop it.
package work

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wording"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/command"
	"github.com/belay-run/belay/services/cli/internal/complete"
	"github.com/belay-run/belay/services/cli/internal/describe"
	"github.com/belay-run/belay/services/cli/internal/draft"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/follow"
	"github.com/belay-run/belay/services/cli/internal/input"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/screen"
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
A later one may change the agent, the model, the effort, plan mode or how much is
asked, from its own run on.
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
			follow.ExplainApprovals(t, d.Approvals, before)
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
			follow.TellEnded(ctx, t, receipt.Seq, receipt.ID)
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

func fork(t *session.Thread) *cobra.Command {
	var fork contracts.Fork
	var wait bool
	cmd := command.Sending(t, &cobra.Command{
		Use:   "fork THREAD [NEW [TEXT...]]",
		Short: "Start a thread from another's files and conversation at the end of a run",
		Long: `Start the thread NEW from the files and the conversation that THREAD had at the end
of a run: the way to try two things. TEXT is its first message, and a TEXT
of - is read from stdin. Without NEW, a name is made up. It has the agent and the
settings of THREAD, unless flags give others.`,
		Example: `  belay fork fix fix-2 --run r1 "keep the old API this time"
  belay fork fix second-opinion --agent claude`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: complete.Args(t, complete.AllThreads),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			fork.From, t.Name = args[0], t.NewName()
			if len(args) > 1 {
				t.Name = args[1]
			}
			if err := exit.CheckName("thread", t.Name); err != nil {
				return exit.Explain(err).Try("The new thread's name comes before its message: belay fork THREAD NEW TEXT")
			}
			ctx, need := cmd.Context(), local.History
			switch {
			case len(args) > 2:
				var d draft.Draft
				d.Text, err = input.Text(ctx, t, args[2:]...)
				if err := cmp.Or(err, d.Check()); err != nil {
					return err
				}
				fork.Text, need = d.Text, local.Running
			case wait:
				return exit.Usagef("without a message there is no reply to wait for").Try("Give one after the new thread's name.")
			}
			if err := t.Connect(ctx, need); err != nil {
				return err
			}
			return sendFork(ctx, t, &fork, wait)
		},
	})
	flags := cmd.Flags()
	flags.StringVar(&fork.Run, "run", "", "the `run` to go on from (default: the last that has ended)")
	flags.StringVar(&fork.Title, "title", "", "its `title`")
	flags.BoolVar(&wait, "wait", false, "stream the reply to TEXT, and exit as the run ends")
	draft.AgentFlags(cmd, t, &fork.Agent, &fork.Model, &fork.Effort, "of the new thread")
	command.PlanFlag(cmd, &fork.Plan)
	command.ApprovalsFlag(cmd, &fork.Approvals, "in the new thread")
	complete.Flag(cmd, "run", t, complete.EndedRuns)
	return cmd
}

// sendFork creates t, which is the new thread.
func sendFork(ctx context.Context, t *session.Thread, fork *contracts.Fork, wait bool) error {
	if source, err := t.Client.Get(ctx, fork.From); err == nil { // Otherwise dispatch says what is wrong.
		var d draft.Draft
		d.Text, d.Agent, d.Pool = fork.Text, cmp.Or(fork.Agent, source.Agent), source.Pool
		if _, err := d.CheckSetup(ctx, t.Session, contracts.Summary{}, true); err != nil {
			return err
		}
		follow.ExplainApprovals(t, fork.Approvals, source)
	}
	receipt, err := t.Do(ctx, fork)
	if err != nil {
		return err
	}
	point, err := forkPoint(ctx, t)
	if err != nil {
		return exit.Explain(err).Try("The fork was made: %s", t.Suggest("show %s", t.Name))
	}
	if point.Unsaved != "" {
		t.Note("Its files may be older than the end of %s: %s", point.Run, point.Unsaved)
	}
	if wait {
		return follow.Await(ctx, t, follow.Posted{Receipt: receipt})
	}
	if fork.Text != "" {
		t.WarnIfOnDemand()
	}
	result := struct {
		contracts.Receipt
		Thread string              `json:"thread"`
		Fork   contracts.ForkPoint `json:"fork"`
	}{receipt, t.Name, point}
	return t.Say(result, "forked %s after %s as %s", point.Thread, point.Run, t.Name)
}

// forkPoint reads where a thread began from its first event.
func forkPoint(ctx context.Context, t *session.Thread) (point contracts.ForkPoint, err error) {
	page, err := t.Client.Events(ctx, t.Name, contracts.EventsQuery{Limit: 1})
	for _, e := range page.Events {
		if created, ok := e.Data.(*contracts.ThreadCreated); ok && created.Fork != nil {
			point = *created.Fork
		}
	}
	return point, err
}

func rewind(t *session.Thread) *cobra.Command {
	var rewind contracts.Rewind
	points := func(ctx context.Context, t *session.Thread) []string {
		if rewind.Undo {
			return complete.Rewinds(ctx, t)
		}
		return complete.EndedRuns(ctx, t)
	}
	cmd := command.OnFolders(t, &cobra.Command{
		Use:   "rewind THREAD (RUN | --undo [REWIND])",
		Short: "Take a thread's files and conversation back to the end of a run",
		Long: `Take a thread's files and conversation back to the end of a run, in place. In a
checkout, its commits, branches and stashes go back too. In a folder that was given
with --dir only the files do, whoever has edited them since.

The present is saved first. --undo goes back to just before the latest rewind, or
the one that is named, and is a rewind too.`,
		Example:           "  belay rewind fix r1\n  belay rewind fix --undo",
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: complete.Args(t, complete.Threads, points),
		PreRunE:           func(_ *cobra.Command, args []string) error { return readPoint(&rewind, args[1:]) },
	}, func(ctx context.Context, _ []string) error { return sendRewind(ctx, t, &rewind) })
	cmd.Flags().StringVar(&rewind.Run, "run", "", "the `run` to go back to, in place of RUN")
	cmd.Flags().BoolVar(&rewind.Undo, "undo", false, "go back to just before a rewind")
	complete.Flag(cmd, "run", t, complete.EndedRuns)
	return cmd
}

// readPoint takes the word after the thread, if there is one, as a run or as a rewind.
func readPoint(rewind *contracts.Rewind, words []string) error {
	switch word := strings.Join(words, ""); {
	case rewind.Undo && rewind.Run != "":
		return exit.Usagef("--undo goes back to before a rewind, and --run to the end of a run").Try("Give one of them.")
	case len(words) > 0 && strings.TrimSpace(word) == "": // A script's unset variable must not mean the latest.
		return exit.Usagef("the name after the thread is empty").
			Try("Give a run such as r1, or with --undo a rewind such as w1.")
	case rewind.Undo:
		rewind.Rewind = word
	case word != "" && rewind.Run != "" && !strings.EqualFold(word, rewind.Run):
		return exit.Usagef("both %q and %q are given as the run", word, rewind.Run).Try("Give one of them.")
	case word == "" && rewind.Run == "":
		return exit.Usagef("no run to go back to is given").
			Try("Name one, such as r1, or give --undo. `belay show THREAD` has the runs.")
	default:
		rewind.Run = cmp.Or(rewind.Run, word)
	}
	return nil
}

func sendRewind(ctx context.Context, t *session.Thread, rewind *contracts.Rewind) error {
	receipt, err := t.Do(ctx, rewind)
	if err != nil {
		return err
	}
	wait := func(ctx context.Context) (*contracts.ThreadRewound, error) {
		return t.Client.AwaitRewind(ctx, t.Name, receipt)
	}
	rewound, err := session.Await(ctx, t, "the node to rewind", wait)
	switch {
	case errors.Is(err, client.ErrRewindFailed):
		return exit.Explain(err).Try("The conversation is as it was, and so are the files unless this says otherwise.")
	case err != nil:
		return exit.Explain(err).Try("The rewind stands, and its node carries it out when it can. "+
			"To wait for that, repeat this with --id %s.%s", receipt.ID, describe.NodeAway(t.Session, err))
	case t.JSON:
		return t.WriteJSON(struct {
			contracts.Receipt
			Rewound *contracts.ThreadRewound `json:"rewound"`
		}{receipt, rewound})
	}
	point := wording.Point(rewound.RewindPoint)
	t.Out.Println(screen.Plain, "rewound "+t.Name+" to "+point+": its files and its conversation")
	if rewound.Unsaved != "" {
		t.Note("Not all is as it was then: %s", rewound.Unsaved)
	}
	if state, err := t.Get(ctx); err == nil && state.Workspace.Dir != "" { // Only a remark depends on it.
		t.Note("In %s only files were changed. A repository there keeps its commits and branches.", state.Workspace.Dir)
	}
	t.Note("What was there is saved. To bring it back: %s", t.Suggest("rewind %s --undo %s", t.Name, rewound.Rewind))
	return nil
}
