package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/story"
)

func (a *app) run() *cobra.Command {
	var (
		d            draft
		thread, file string
	)
	cmd := &cobra.Command{
		Use:   "run TEXT...",
		Short: "Have an agent do something in this folder, and watch it",
		Long: `Have an agent do something in this folder. Its reply goes to stdout and all else
to stderr. You approve its tool calls and answer its questions as they come, and
Ctrl-C is a real Stop. It stays until the agent's subagents and tasks are done
too. With --thread and no TEXT, it picks up a paused thread, or its children.
With --repo it works in a checkout of its own, which has only what is committed.

If no Belay is running, one is started and lasts as long as commands use it.
A TEXT of - is read from stdin. Put -- before text that starts with a dash.`,
		Example: `  belay run "fix the tests" --agent codex --thread fix
  belay run "now the linter" --thread fix
  belay run "try it with sqlite" --agent codex --repo . --ref main`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if len(args) == 0 && len(d.files) == 0 && thread != "" {
				return a.pickUp(cmd.Context(), thread, file)
			}
			if err := d.compose(args); err != nil {
				return err
			}
			if d.defaultDir, err = os.Getwd(); err != nil {
				return err
			}
			if err := a.connectWith(cmd.Context(), local.Agents, file); err != nil {
				return err
			}
			return a.converse(cmd.Context(), cmp.Or(thread, a.newThread()), &d)
		},
	}
	a.drafting(cmd, &d, "this one")
	cmd.Flags().StringVar(&thread, "thread", "", "the `name` of the thread to continue or create (default: a new one)")
	cmd.Flags().StringVar(&file, "config", "", "the configuration `file`, if Belay has to be started"+configDefault)
	completeFlag(cmd, "thread", a.choices(a.threadNames))
	return cmd
}

// newThread makes up a name. A retry must reach the thread that the first try made.
func (a *app) newThread() string {
	if contracts.CheckName("thread", a.header.ID) == nil {
		return a.header.ID
	}
	return client.NewID()
}

func (a *app) converse(ctx context.Context, thread string, d *draft) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	// A message that was cut off in mid-flight could start a run that no one stops.
	sent, err := a.post(context.WithoutCancel(ctx), thread, d)
	if err != nil {
		return err
	}
	if sent.before.Seq == 0 {
		a.note("Thread %s. To continue it later: %s", thread, a.belay("run --thread %s TEXT", thread))
	}
	if sent.before.Seq == 0 && d.Workspace.Repo != "" {
		a.note("It works in a checkout of its own. %s shows what it changes, and %s hands that over.", a.belay("diff %s", thread), a.belay("export %s", thread))
	}
	return a.attend(ctx, sent)
}

// pickUp attends to what a thread was in the middle of, with no new message.
func (a *app) pickUp(ctx context.Context, thread, file string) error {
	if err := a.connectWith(ctx, local.Agents, file); err != nil {
		return err
	}
	before, err := a.client.Get(ctx, thread)
	switch {
	case err != nil && !refusedAs(err, contracts.CodeNotFound):
		return err
	case !aftermathOf(before).over():
	// A continuation may have begun as Belay started.
	case before.Status != contracts.StatusPaused && before.Run == "":
		return usage("the message is empty, and thread %s is not paused", thread).try("Give its text, or - to read it from stdin.")
	case before.Run == "" && len(before.Requests) == 0:
		return fail(exitHeld, "held", "thread %s has its answers, but is held", thread).try("%s lets it go on.", a.belay("run --thread %s TEXT", thread))
	}
	return a.attend(ctx, posted{thread: thread, before: before})
}

// attend follows the thread with the user at hand, to answer it or to stop it.
func (a *app) attend(ctx context.Context, sent posted) error {
	err := a.follow(ctx, sent, newAnswers(a.err.Terminal), aftermathOf(sent.start()))
	if ctx.Err() != nil && err != nil {
		err = a.interrupt(context.WithoutCancel(ctx), sent)
	}
	if a.disconnect(ctx) {
		a.note("Belay and its agents stay until the other belay commands have ended.")
	}
	return err
}

// interrupt stops the thread, and takes the message back if it has not run.
func (a *app) interrupt(ctx context.Context, sent posted) error {
	if a.err.Terminal {
		fmt.Fprintln(a.err) // The terminal has echoed ^C.
	}
	receipt, err := a.issue(ctx, sent.thread, &contracts.Stop{})
	if err != nil {
		return err
	}
	a.note("Stop accepted. Waiting for the agent's processes to end; another Ctrl-C only ends the wait.")
	settled, err := a.awaitStop(ctx, sent.thread, receipt)
	if err != nil {
		return err
	}
	if a.json {
		_ = writeJSON(a.out, settled)
	}
	if err := a.stopFailure(sent.thread, settled); err != nil {
		return err
	}
	thread, err := a.client.Get(ctx, sent.thread)
	for _, q := range thread.Queue {
		if q.ID == sent.receipt.Message {
			a.note("Your message had not reached the agent, and is taken back.")
			_, err = a.issue(ctx, sent.thread, &contracts.Remove{Message: q.ID})
		}
	}
	return cmp.Or(err, error(fail(exitStopped, "stopped", "%s", story.Stop(settled))))
}
