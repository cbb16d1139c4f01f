package follow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/wording"
	"github.com/belay-run/belay/services/cli/internal/command"
	"github.com/belay-run/belay/services/cli/internal/complete"
	"github.com/belay-run/belay/services/cli/internal/draft"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/input"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/screen"
	"github.com/belay-run/belay/services/cli/internal/session"
	"github.com/belay-run/belay/services/cli/internal/signals"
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
// the cause, and the stopper turns that into a Stop.
type runner struct {
	*session.Thread
	signals      *signals.Handler
	draft        draft.Draft
	thread, file string
	stdin        stdinUse
	// onAsk is empty unless the flag is given.
	onAsk   onAsk
	maxTime time.Duration

	answers answers
	stopper stopper
	abort   context.CancelCauseFunc
	// follower is set once there is something to follow.
	follower *follower
	// shown is the last event whose ended processes the user knows of.
	shown uint64
}

// Run returns `belay run`.
func Run(t *session.Thread, interrupts *signals.Handler) *cobra.Command {
	r := &runner{Thread: t, signals: interrupts, stdin: stdinAuto}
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
Put -- before text that starts with a dash.

- An approval takes y for once, t or p to allow it for the thread or the project, or n,
  which a reason may follow. t and p cover the host, or the commands with the prefix
  that the prompt shows, or else the identical call.
- You are asked at the terminal even if stdin is piped, but not if stderr is, in a
  background job, or with --on-ask. That and --stdin answers (one answer on each
  line) cover the requests of the message's runs, with their children and wake-ups.
- If piped stdin stays silent for 3 s, --stdin auto says so. It then waits if it would
  ask you at a terminal or, on Linux, if the pipe is another program's stdout.
- Piped input becomes an attachment if the message would pass 224 KiB, if it is neither
  UTF-8 nor marked as UTF-16, or if it follows a command for the shell agent.
- A failed wake-up exits 1, a Stop 4, and a wake-up behind a hold 9. A failed task
  changes nothing. If the agent's environment ends before its background commands do,
  this names them and exits 1, or 4 after a restart.
- SIGTERM, SIGHUP, SIGQUIT and a closed pipe stop the thread too, and remove a message
  that has not reached the agent. Another signal, a second or more later, ends the wait
  for the outcome. SIGKILL sends no Stop.`,
		Example: `  belay run "fix the tests" --agent codex --thread fix
  belay run "now the linter" --thread fix --effort high --approvals auto
  belay run "try it with sqlite" --agent codex --repo . --ref main
  cat build.log | belay run "why did it fail?" --agent codex --on-ask deny --max-time 10m`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("max-time") && r.maxTime <= 0 {
				const remedy = "give a time such as 10m, or leave the flag out"
				return r.finish(exit.Usagef("--max-time is %s: %s", r.maxTime, remedy))
			}
			return r.finish(r.runWithin(cmd.Context(), args))
		},
	}
	r.draft.AddFlags(cmd, t, "this one")
	flags := cmd.Flags()
	flags.StringVar(&r.thread, "thread", "", "the `name` of the thread to continue or create (default: a new one)")
	command.ConfigFlag(cmd, &r.file, ", if Belay has to be started")
	flags.DurationVar(&r.maxTime, "max-time", 0, "stop the thread after this `duration`, and exit with 16")
	command.WordFlag(cmd, &r.stdin, "stdin",
		"the `use` of piped stdin: auto (text, unless it stays silent), text, "+
			"answers (a line for each request) or none",
		stdinAuto, stdinText, stdinAnswers, stdinNone)
	command.WordFlag(cmd, &r.onAsk, "on-ask",
		"`what` to do with a request instead of asking at the terminal: wait (as without one), deny, or fail with 17",
		askWait, askDeny, askFail)
	complete.Flag(cmd, "thread", t, complete.Threads)
	return cmd
}

// runWithin does the work under all that can end it early.
func (r *runner) runWithin(ctx context.Context, args []string) error {
	ctx, r.abort = context.WithCancelCause(ctx)
	defer r.abort(nil)
	r.signals.Guard(func() { _, _ = r.stopper.flush() })
	for _, w := range []*screen.Writer{r.Out, r.Err} {
		w.OnClosed(func() { r.abort(exit.Fail(exit.Stopped, "output_closed", "no one reads the output any more")) })
	}
	if r.maxTime > 0 {
		late := exit.Fail(exit.TimedOut, "timed_out", "the time is up (--max-time %s)", r.maxTime)
		defer awake.AfterFunc(r.maxTime, func() { r.abort(late) })()
	}

	sent, err := r.begin(ctx, args)
	if err != nil && ctx.Err() != nil && !exit.IsRefusal(err) {
		return context.Cause(ctx)
	}
	if err != nil {
		return err
	}
	r.follower = newFollower(r.Thread, sent, r.answers, true)
	err = r.follower.follow(ctx)
	r.shown = r.follower.seq
	if err != nil && exit.Explain(err).Exit == exit.Unanswered {
		r.abort(err)
	}
	if r.stopper.release(ctx) {
		return err
	}
	if stopped := r.stopped(context.Cause(ctx)); err != nil {
		return stopped
	}
	return nil // It had completed by then.
}

// begin sends the message, or picks the thread up. If it succeeds, the stopper is armed.
func (r *runner) begin(ctx context.Context, args []string) (sent Posted, err error) {
	r.answers = answers{input.OpenAnswers(r.stdin == stdinAnswers, r.Err.Terminal && r.onAsk == ""), r.onAsk}
	if err := r.read(ctx, args); err != nil {
		return sent, err
	}
	pickUp := len(args) == 0 && r.draft.Empty() && r.thread != ""
	if !pickUp {
		if err := r.draft.Check(); err != nil {
			return sent, err
		}
	}
	r.draft.DefaultDir, err = os.Getwd()
	if err != nil {
		return sent, err
	}
	if err := r.ConnectWith(ctx, local.Agents, r.file); err != nil {
		return sent, err
	}
	if pickUp {
		return r.pickUp(ctx)
	}
	return r.sendDraft(ctx)
}

// read takes the message from the arguments and stdin.
func (r *runner) read(ctx context.Context, args []string) (err error) {
	if slices.ContainsFunc(append([]string{r.file, r.draft.ToolsFile}, r.draft.Files...), input.IsStdin) {
		if input.IsDash(args) || r.stdin == stdinText || r.stdin == stdinAnswers {
			return exit.Usagef("a flag takes stdin as its file, and stdin can be read only once").
				Try("Give that flag a file.")
		}
		r.stdin = stdinNone
	}
	if input.IsDash(args) {
		if r.stdin == stdinAnswers || r.stdin == stdinNone {
			return exit.Usagef("a TEXT of - is read from stdin, which does not go with --stdin %s", r.stdin).
				Try("Give the text as an argument.")
		}
		return r.draft.Read(ctx, r, args)
	}
	r.draft.Text = strings.Join(args, " ")
	switch {
	case screen.IsTerminal(os.Stdin):
	// With no other text and no thread to pick up, stdin is the message.
	case r.stdin == stdinText, r.stdin == stdinAuto && r.draft.Empty() && r.thread == "":
		r.draft.Piped, err = input.ReadStdin(r, contracts.MaxAttachment).All(ctx)
	case r.stdin == stdinAuto:
		r.draft.Piped, err = input.ReadStdin(r, contracts.MaxAttachment).IfAny(ctx, r.answers.Typed)
	}
	return err
}

func (r *runner) sendDraft(ctx context.Context) (sent Posted, err error) {
	d := &r.draft
	r.Name = cmp.Or(r.thread, r.NewName())
	sent.Before, err = d.Pack(ctx, r.Thread)
	if err != nil {
		return sent, err
	}
	r.thread = r.Name
	err = r.stopper.arm(ctx, func() (err error) {
		sent.Receipt, err = r.Do(ctx, &d.Send)
		return err
	}, r.stopThread)
	if err != nil {
		return sent, err
	}
	sent.Receipt.Message = d.ID // The receipt may not have come.
	ExplainApprovals(r.Thread, d.Approvals, sent.Before)
	if sent.Before.Seq == 0 {
		r.Note("Thread %s. To continue it later: %s", r.thread, r.Suggest("run --thread %s TEXT", r.thread))
	}
	if sent.Before.Seq == 0 && d.Workspace.Repo != "" {
		r.Note("It works in a checkout of its own. %s shows what it changes, and %s hands that over.",
			r.Suggest("diff %s", r.thread), r.Suggest("export %s", r.thread))
	}
	return sent, nil
}

// pickUp attends to what a thread was in the middle of, with no new message.
func (r *runner) pickUp(ctx context.Context) (sent Posted, err error) {
	r.Name = r.thread
	sent.Before, err = r.Get(ctx)
	if err == nil {
		sent.outcome, err = r.Client.Outcome(ctx, r.Name, sent.query())
	}
	outcome, missing := sent.outcome, exit.RefusedAs(err, contracts.CodeNotFound)
	wasOver := outcome.UntilQuiet() != 0 && outcome.UntilQuiet() <= sent.Before.Seq
	has := sent.Before.Settings(sent.Before.Plan)
	has.Approvals = cmp.Or(sent.Before.Approvals, contracts.ApprovalsAsk)
	switch {
	case err != nil && !missing:
		return sent, err
	case missing, outcome.Stage == contracts.StageIdle && wasOver:
		return sent, exit.Usagef("the message is empty, and thread %s is not paused or at work", r.thread).
			Try("Give its text, or pipe it in.")
	case has.With(r.draft.Choice()) != has:
		return sent, exit.Usagef("only a message can change the agent, the model, the effort, plan mode or approvals").
			Try("Give its text, or leave those flags out.")
	case outcome.Blocked == contracts.BlockHeld:
		return sent, verdict(r.Thread, outcome.Progress)
	}
	if err := r.KeepConfig(ctx); err != nil {
		return sent, err
	}
	return sent, r.stopper.arm(ctx, func() error { return nil }, r.stopThread)
}

func (r *runner) stopThread() (contracts.Receipt, error) {
	return r.Issue(context.Background(), &contracts.Stop{})
}

// stopped waits for the stopper's Stop, takes the message back if it has not run, and returns the exit.
func (r *runner) stopped(why error) error {
	receipt, err := r.stopper.flush()
	cause, explained := errors.AsType[*exit.Failure](why)
	if !explained && r.Err.Terminal {
		fmt.Fprintln(r.Err) // The terminal has echoed ^C.
	}
	switch {
	case exit.RefusedAs(err, contracts.CodeNotFound): // The message was to create the thread, and never left.
		return why
	case err != nil && exit.Explain(err).Exit == exit.Undecided:
		return exit.Explain(err).Try("That is the Stop, which takes effect when dispatch runs. "+
			"%s shows if your message is still queued then.", r.Suggest("queue list %s", r.thread))
	case err != nil:
		return exit.Explain(err).Try("The thread may go on. %s ends it.", r.Suggest("stop %s", r.thread))
	}
	r.Note("Stop accepted. Waiting for the agent's processes to end; another Ctrl-C only ends the wait.")
	settled, err := r.AwaitStop(r.signals.Forced, receipt)
	r.takeBack()
	if err != nil {
		return err
	}
	r.tellEnded()
	if r.JSON {
		_ = r.WriteJSON(settled)
		r.follower.catchUp(r.signals.Forced)
	}
	if err := r.StopFailure(settled); err != nil {
		return err
	}
	if explained {
		return exit.Fail(cause.Exit, cause.Code, "%s: %s", cause.Detail, wording.Stop(settled)).Try("%s", cause.Hint)
	}
	return exit.Fail(exit.Stopped, "stopped", "%s", wording.Stop(settled))
}

func (r *runner) tellEnded() { r.shown = TellEnded(r.signals.Forced, r.Thread, r.shown, "") }

// takeBack keeps a message that the Stop has left in the queue from running before the next one.
func (r *runner) takeBack() {
	ctx, cancel := context.WithTimeout(context.Background(), r.Timeout)
	defer cancel()
	thread, _ := r.Client.Get(ctx, r.thread) // Dispatch has only just answered.
	for _, q := range thread.Queue {
		if q.ID != r.draft.ID {
			continue
		}
		if _, err := r.Issue(ctx, &contracts.Remove{Message: q.ID}); err != nil {
			r.Note("Your message is still queued. %s drops it.", r.Suggest("queue remove %s %s", r.thread, q.ID))
		} else {
			r.Note("Your message had not reached the agent, and is taken back.")
		}
	}
}

// finish is the one way out. It prints the result, and returns err.
func (r *runner) finish(err error) error {
	if r.JSON {
		sum := Result{Thread: r.thread}
		if r.follower != nil {
			sum = r.follower.account.result()
			sum.Thread, sum.Message = r.thread, r.draft.ID
			completeResult(r.signals.Forced, r.Thread, &sum)
		}
		_ = r.WriteJSON(sum.EndedBy(err))
	}
	if r.follower != nil && r.DisconnectAfterAgents(context.Background(), r.tellEnded) {
		r.Note("Belay and its agents stay until the other belay commands have ended.")
	}
	r.Disconnect(context.Background())
	return err
}

// stopper sends a thread's Stop as soon as a context ends. It does so from a goroutine that
// prints nothing, so a reader that has stalled or gone cannot keep the Stop back.
type stopper struct {
	// mu is held while a message is on its way, which the Stop must not overtake.
	mu sync.Mutex
	// stop sends the Stop once, and is nil while none is owed.
	stop   func() (contracts.Receipt, error)
	disarm func() bool
}

// arm calls begin, unless ctx has ended. From then on stop is owed when ctx ends, also if
// that cuts begin short, as its message may have been stored all the same.
func (s *stopper) arm(ctx context.Context, begin func() error, stop func() (contracts.Receipt, error)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err := begin(); err != nil && (ctx.Err() == nil || exit.IsRefusal(err)) {
		return err
	}
	once := sync.OnceValues(stop)
	s.stop, s.disarm = once, context.AfterFunc(ctx, func() { _, _ = once() })
	return nil
}

// release reports whether the command has ended by itself, in which case no Stop is owed any more.
func (s *stopper) release(ctx context.Context) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.disarm() || ctx.Err() != nil {
		return false
	}
	s.stop = nil
	return true
}

// flush returns once the Stop, if one is owed, has been sent.
func (s *stopper) flush() (contracts.Receipt, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stop == nil {
		return contracts.Receipt{}, nil
	}
	return s.stop()
}
