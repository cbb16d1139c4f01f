package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/screen"
	"github.com/belay-run/belay/services/cli/internal/story"
)

// stdinUse is what `belay run` does with a stdin that is no terminal.
type stdinUse string

const (
	stdinAuto    stdinUse = "auto"
	stdinText    stdinUse = "text"
	stdinAnswers stdinUse = "answers"
	stdinNone    stdinUse = "none"
)

// runner is one `belay run`. Whatever ends it early ends its context, with the exit as
// the cause, and the brake turns that into a Stop.
type runner struct {
	*app
	draft        draft
	thread, file string
	stdin        stdinUse
	// onAsk is empty unless the flag is given.
	onAsk   onAsk
	maxTime time.Duration

	answers *answers
	brake   brake
	abort   context.CancelCauseFunc
	// follower is set once there is something to follow.
	follower *follower
}

func (a *app) run() *cobra.Command {
	r := &runner{app: a, stdin: stdinAuto}
	cmd := &cobra.Command{
		Use:   "run TEXT...",
		Short: "Have an agent do something in this folder, and watch it",
		Long: `Have an agent do something in this folder. Its reply goes to stdout and all else
to stderr. You approve its tool calls and answer its questions at the terminal, and
Ctrl-C is a real Stop. It stays until the agent's subagents, tasks and background
commands are done too, and through a usage limit. With --thread and no TEXT, it
picks up a thread in any of those states, or a paused one.
With --repo it works in a checkout of its own, which has only what is committed.

Piped text joins the message. With --json, the last line is the result.
If no Belay is running, one is started and lasts as long as commands use it.
Put -- before text that starts with a dash.`,
		Example: `  belay run "fix the tests" --agent codex --thread fix
  belay run "now the linter" --thread fix --effort high
  belay run "try it with sqlite" --agent codex --repo . --ref main
  cat build.log | belay run "why did it fail?" --agent codex --on-ask deny --max-time 10m`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("max-time") && r.maxTime <= 0 {
				return r.finish(usage("--max-time is %s: give a time such as 10m, or leave the flag out", r.maxTime))
			}
			return r.finish(r.runWithin(cmd.Context(), args))
		},
	}
	a.drafting(cmd, &r.draft, "this one")
	flags := cmd.Flags()
	flags.StringVar(&r.thread, "thread", "", "the `name` of the thread to continue or create (default: a new one)")
	flags.StringVar(&r.file, "config", "", "the configuration `file`, if Belay has to be started"+configDefault)
	flags.DurationVar(&r.maxTime, "max-time", 0, "stop the thread after this `duration`, and exit with 16")
	wordFlag(cmd, &r.stdin, "stdin", "the `use` of piped stdin: auto (text, unless it stays silent), text, answers (a line for each request) or none",
		stdinAuto, stdinText, stdinAnswers, stdinNone)
	wordFlag(cmd, &r.onAsk, "on-ask", "`what` to do with a request instead of asking at the terminal: wait (as without one), deny, or fail with 17",
		askWait, askDeny, askFail)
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

// runWithin does the work under all that can end it early.
func (r *runner) runWithin(ctx context.Context, args []string) error {
	ctx, r.abort = context.WithCancelCause(ctx)
	defer r.abort(nil)
	r.signals.guard(func() { _, _ = r.brake.pull() })
	for _, w := range []*screen.Writer{r.out, r.err} {
		w.OnClosed(func() { r.abort(fail(exitStopped, "output_closed", "no one reads the output any more")) })
	}
	if r.maxTime > 0 {
		late := fail(exitTimedOut, "timed_out", "the time is up (--max-time %s)", r.maxTime)
		defer awake.AfterFunc(r.maxTime, func() { r.abort(late) })()
	}

	sent, err := r.begin(ctx, args)
	if err != nil && ctx.Err() != nil && !isRefusal(err) {
		return context.Cause(ctx)
	}
	if err != nil {
		return err
	}
	r.follower = r.newFollower(sent, r.answers, aftermathOf(sent.start(), !sent.isMessage()))
	err = r.follower.follow(ctx)
	if err != nil && explain(err).Exit == exitUnanswered {
		r.abort(err)
	}
	if r.brake.release(ctx) {
		return err
	}
	if exit := r.stopped(context.Cause(ctx)); err != nil {
		return exit
	}
	return nil // It had completed by then.
}

// begin sends the message, or picks the thread up. If it succeeds, the brake is armed.
func (r *runner) begin(ctx context.Context, args []string) (sent posted, err error) {
	r.answers = answersFrom(r.stdin == stdinAnswers, r.err.Terminal && r.onAsk == "", r.onAsk)
	if err := r.read(ctx, args); err != nil {
		return sent, err
	}
	pickUp := len(args) == 0 && r.draft.empty() && r.thread != ""
	if !pickUp {
		if err := r.draft.complete(); err != nil {
			return sent, err
		}
	}
	if r.draft.defaultDir, err = os.Getwd(); err != nil {
		return sent, err
	}
	if err := r.connectWith(ctx, local.Agents, r.file); err != nil {
		return sent, err
	}
	if pickUp {
		return r.pickUp(ctx)
	}
	return r.sendDraft(ctx)
}

// read takes the message from the arguments and stdin.
func (r *runner) read(ctx context.Context, args []string) (err error) {
	if slices.ContainsFunc(append([]string{r.file, r.draft.toolsFile}, r.draft.files...), isStdin) {
		if isDash(args) || r.stdin == stdinText || r.stdin == stdinAnswers {
			return usage("a flag takes stdin as its file, and stdin can be read only once").try("Give that flag a file.")
		}
		r.stdin = stdinNone
	}
	if isDash(args) {
		if r.stdin == stdinAnswers || r.stdin == stdinNone {
			return usage("a TEXT of - is read from stdin, which does not go with --stdin %s", r.stdin).try("Give the text as an argument.")
		}
		return r.draft.read(ctx, r.app, args)
	}
	switch r.draft.Text = strings.Join(args, " "); {
	case screen.IsTerminal(os.Stdin):
	// With no other text and no thread to pick up, stdin is the message.
	case r.stdin == stdinText, r.stdin == stdinAuto && r.draft.empty() && r.thread == "":
		r.draft.piped, err = r.readStdin(contracts.MaxAttachment).all(ctx)
	case r.stdin == stdinAuto:
		r.draft.piped, err = r.readStdin(contracts.MaxAttachment).ifAny(ctx, r.answers.typed)
	}
	return err
}

func (r *runner) sendDraft(ctx context.Context) (sent posted, err error) {
	d := &r.draft
	sent.thread = cmp.Or(r.thread, r.newThread())
	if sent.before, err = r.pack(ctx, sent.thread, d); err != nil {
		return sent, err
	}
	r.thread = sent.thread
	err = r.brake.arm(ctx, func() (err error) {
		sent.receipt, err = r.do(ctx, r.thread, &d.Send)
		return err
	}, r.stopThread)
	if err != nil {
		return sent, err
	}
	sent.receipt.Message = d.ID // The receipt may not have come.
	if sent.before.Seq == 0 {
		r.note("Thread %s. To continue it later: %s", r.thread, r.belay("run --thread %s TEXT", r.thread))
	}
	if sent.before.Seq == 0 && d.Workspace.Repo != "" {
		r.note("It works in a checkout of its own. %s shows what it changes, and %s hands that over.", r.belay("diff %s", r.thread), r.belay("export %s", r.thread))
	}
	return sent, nil
}

// pickUp attends to what a thread was in the middle of, with no new message.
func (r *runner) pickUp(ctx context.Context) (sent posted, err error) {
	before, err := r.client.Get(ctx, r.thread)
	_, goesOn := fateOfUnfinished(before)
	has := before.Settings(before.Plan)
	switch {
	case err != nil && !refusedAs(err, contracts.CodeNotFound):
		return sent, err
	case !goesOn && aftermathOf(before, true).over():
		return sent, usage("the message is empty, and thread %s is not paused or at work", r.thread).try("Give its text, or pipe it in.")
	case has.With(r.draft.Choice()) != has:
		return sent, usage("only a message can change the agent, the model, the effort or plan mode").try("Give its text, or leave those flags out.")
	case before.Status == contracts.StatusPaused && len(before.Requests) == 0 && aftermathOf(before, true).over():
		return sent, fail(exitHeld, "held", "thread %s has its answers, but is held", r.thread).try("%s lets it go on.", r.belay("run --thread %s TEXT", r.thread))
	}
	if err := r.keepRules(ctx, r.thread); err != nil {
		return sent, err
	}
	return posted{thread: r.thread, before: before}, r.brake.arm(ctx, func() error { return nil }, r.stopThread)
}

func (r *runner) stopThread() (contracts.Receipt, error) {
	return r.issue(context.Background(), r.thread, &contracts.Stop{})
}

// stopped waits for the brake's Stop, takes the message back if it has not run, and returns the exit.
func (r *runner) stopped(why error) error {
	receipt, err := r.brake.pull()
	exit, explained := errors.AsType[*failure](why)
	if !explained && r.err.Terminal {
		fmt.Fprintln(r.err) // The terminal has echoed ^C.
	}
	switch {
	case refusedAs(err, contracts.CodeNotFound): // The message was to create the thread, and never left.
		return why
	case err != nil && explain(err).Exit == exitUndecided:
		return explain(err).try("That is the Stop, which takes effect when dispatch runs. %s shows if your message is still queued then.", r.belay("queue list %s", r.thread))
	case err != nil:
		return explain(err).try("The thread may go on. %s ends it.", r.belay("stop %s", r.thread))
	}
	r.note("Stop accepted. Waiting for the agent's processes to end; another Ctrl-C only ends the wait.")
	settled, err := r.awaitStop(r.signals.insisted, r.thread, receipt)
	r.takeBack()
	if err != nil {
		return err
	}
	if r.json {
		_ = writeJSON(r.out, settled)
		r.follower.catchUp(r.signals.insisted)
	}
	if err := r.stopFailure(r.thread, settled); err != nil {
		return err
	}
	if explained {
		return fail(exit.Exit, exit.Code, "%s: %s", exit.Detail, story.Stop(settled)).try("%s", exit.Hint)
	}
	return fail(exitStopped, "stopped", "%s", story.Stop(settled))
}

// takeBack keeps a message that the Stop has left in the queue from running before the next one.
func (r *runner) takeBack() {
	ctx, cancel := context.WithTimeout(context.Background(), r.timeout)
	defer cancel()
	thread, _ := r.client.Get(ctx, r.thread) // Dispatch has only just answered.
	for _, q := range thread.Queue {
		if q.ID != r.draft.ID {
			continue
		}
		if _, err := r.issue(ctx, r.thread, &contracts.Remove{Message: q.ID}); err != nil {
			r.note("Your message is still queued. %s drops it.", r.belay("queue remove %s %s", r.thread, q.ID))
		} else {
			r.note("Your message had not reached the agent, and is taken back.")
		}
	}
}

// finish is the one way out. It prints the result, and returns err.
func (r *runner) finish(err error) error {
	if r.json {
		sum := result{Thread: r.thread}
		if r.follower != nil {
			sum = r.follower.account.result()
			sum.Thread, sum.Message = r.thread, r.draft.ID
			r.completeResult(r.signals.insisted, &sum)
		}
		_ = writeJSON(r.out, sum.endedBy(err))
	}
	if r.disconnect(context.Background()) && r.follower != nil {
		r.note("Belay and its agents stay until the other belay commands have ended.")
	}
	return err
}
