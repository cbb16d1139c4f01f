package cli

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/local"
)

func (a *app) fork() *cobra.Command {
	var (
		fork contracts.Fork
		wait bool
	)
	cmd := a.commanding(&cobra.Command{
		Use:   "fork THREAD [NEW [TEXT...]]",
		Short: "Start a thread from another's files and conversation at the end of a run",
		Long: `Start the thread NEW from the files and the conversation that THREAD had at the end
of a run: the way to try two things. TEXT is its first message, and a TEXT
of - is read from stdin. Without NEW, a name is made up. It has the agent and the
settings of THREAD, unless flags give others.`,
		Example: `  belay fork fix fix-2 --run r1 "keep the old API this time"
  belay fork fix second-opinion --agent claude`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: a.complete(a.anyThreadNames),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			thread, need := a.newThread(), local.History
			if fork.From = args[0]; len(args) > 1 {
				thread = args[1]
			}
			if no := contracts.CheckName("thread", thread); no != nil {
				return usage("%s", no.Detail).try("The new thread's name comes before its message: belay fork THREAD NEW TEXT")
			}
			switch {
			case len(args) > 2:
				var d draft
				if d.Text, err = a.textOf(cmd.Context(), args[2:]); err != nil {
					return err
				}
				if err := d.complete(); err != nil {
					return err
				}
				fork.Text, need = d.Text, local.Running
			case wait:
				return usage("without a message there is no reply to wait for").try("Give one after the new thread's name.")
			}
			if err := a.connect(cmd.Context(), need); err != nil {
				return err
			}
			return a.branch(cmd.Context(), thread, &fork, wait)
		},
	})
	flags := cmd.Flags()
	flags.StringVar(&fork.Run, "run", "", "the `run` to go on from (default: the last that has ended)")
	a.choosing(cmd, &fork.Agent, &fork.Model, &fork.Effort, "of the new thread")
	planFlag(cmd, &fork.Plan)
	flags.StringVar(&fork.Title, "title", "", "its `title`")
	flags.BoolVar(&wait, "wait", false, "stream the reply to TEXT, and exit as the run ends")
	completeFlag(cmd, "run", a.choices(a.endedRuns))
	return cmd
}

func (a *app) branch(ctx context.Context, thread string, fork *contracts.Fork, wait bool) error {
	if source, err := a.client.Get(ctx, fork.From); err == nil { // Otherwise dispatch says what is wrong.
		d := draft{Send: contracts.Send{Text: fork.Text, Setup: contracts.Setup{Agent: cmp.Or(fork.Agent, source.Agent)}}}
		if _, err := a.vet(ctx, &d, contracts.Summary{Setup: contracts.Setup{Pool: source.Pool}}, true); err != nil {
			return err
		}
	}
	receipt, err := a.do(ctx, thread, fork)
	if err != nil {
		return err
	}
	point, err := a.forkPoint(ctx, thread)
	if err != nil {
		return explain(err).try("The fork was made: %s", a.belay("show %s", thread))
	}
	if point.Unsaved != "" {
		a.note("Its files may be older than the end of %s: %s", point.Run, point.Unsaved)
	}
	if wait {
		return a.await(ctx, posted{thread: thread, receipt: receipt})
	}
	result := struct {
		contracts.Receipt
		Thread string              `json:"thread"`
		Fork   contracts.ForkPoint `json:"fork"`
	}{receipt, thread, point}
	if fork.Text != "" {
		a.warnIfBrief()
	}
	return a.say(result, "forked %s after %s as %s", point.Thread, point.Run, thread)
}

// forkPoint reads where a thread began from its first event.
func (a *app) forkPoint(ctx context.Context, thread string) (point contracts.ForkPoint, err error) {
	page, err := a.client.Events(ctx, thread, contracts.EventsQuery{Limit: 1})
	for _, e := range page.Events {
		if created, ok := e.Data.(*contracts.ThreadCreated); ok && created.Fork != nil {
			point = *created.Fork
		}
	}
	return point, err
}
