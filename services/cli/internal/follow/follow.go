// Package follow streams a thread's events as they happen: `belay run`, `belay watch` and --wait.
//
// Dispatch says which events are a message's own, and when its work is over. This package shows
// the events, asks about requests, and turns the outcome into words and an exit code.
package follow

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/wording"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/command"
	"github.com/belay-run/belay/services/cli/internal/complete"
	"github.com/belay-run/belay/services/cli/internal/describe"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/input"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/session"
	"github.com/belay-run/belay/services/cli/internal/story"
)

// Posted is a message that was accepted.
type Posted struct {
	Receipt contracts.Receipt
	// Before is the thread just before, or the zero value if it is new.
	Before contracts.Thread
	// outcome is set if the thread was picked up, as no event may come to bring one.
	outcome contracts.Outcome
}

// isMessage is false if nothing was sent, and the thread was only picked up.
func (p Posted) isMessage() bool { return p.Receipt.Message != "" }

// isRetry reports whether the message had been accepted before, so that its events may be of any age.
func (p Posted) isRetry() bool { return p.isMessage() && p.Receipt.Seq <= p.Before.Seq }

func (p Posted) query() contracts.OutcomeQuery {
	return contracts.OutcomeQuery{Message: p.Receipt.Message, At: p.Before.Seq}
}

// ExplainPause says why a message to a paused thread has not started.
func ExplainPause(t *session.Thread, sent Posted) {
	if sent.isMessage() && !sent.isRetry() && sent.Receipt.Run == "" && sent.Before.Status == contracts.StatusPaused {
		t.Note("The thread is paused, so the message waits until its requests are settled. "+
			"%s has them, and %s cancels them and starts it.",
			t.Suggest("show %s", t.Name), t.Suggest("queue promote %s %s", t.Args(), sent.Receipt.Message))
	}
}

// ExplainApprovals says that a message's choice to ask less does not count in the sandbox that
// its thread has. No event says so while the agent is warm.
func ExplainApprovals(t *session.Thread, chosen contracts.Approvals, before contracts.Thread) {
	if inVain := wording.InVain(chosen, before.Sandbox); inVain != "" {
		t.Note("So far %s, so %s: %s", wording.Weakness(before.Sandbox), inVain, before.Sandbox.Unwalled)
	}
}

// TellEnded names the processes that teardowns have ended since an event, up to the outcome of
// a Stop if one is named. It returns the last event that it has read. Only a remark depends on
// it, so it gives up in silence.
func TellEnded(ctx context.Context, t *session.Thread, after uint64, stop string) uint64 {
	ctx, cancel := context.WithTimeout(ctx, t.Timeout)
	defer cancel()
	teller := story.Conversation(t.Out, t.Err, t.Child)
	for e, err := range t.History(ctx, after) {
		if settled, is := e.Data.(*contracts.StopSettled); err != nil || is && settled.Stop == stop {
			break
		}
		after = e.Seq
		switch released, is := e.Data.(*contracts.EnvironmentReleased); {
		case !is || len(released.Ended) == 0:
		case t.JSON:
			t.Note("Belay %s: %s", wording.LeftRunning, inOneLine(released.Ended))
		default:
			teller.Tell(e)
		}
	}
	return after
}

// Await is --wait: it streams the reply to a message, and returns as its run ends.
func Await(ctx context.Context, t *session.Thread, sent Posted) error {
	err := newFollower(t, sent, answers{Answers: &input.Answers{Ended: true}}, false).follow(ctx)
	if errors.Is(err, context.Canceled) {
		return exit.Explain(err).Try("The thread goes on. %s ends it.", t.Suggest("stop %s", t.Args()))
	}
	return err
}

// follower streams a thread until one message is finished or, with untilQuiet, until all that it left going is over.
type follower struct {
	*session.Thread
	sent       Posted
	untilQuiet bool
	scope      session.Subtree
	terminal   *terminal
	// account is nil unless the command ends with a result.
	account *account

	// seq is that of the last event taken. The outcome may know of later ones.
	seq     uint64
	outcome contracts.Outcome
	// explained is the last reason to wait that the user was given.
	explained string
	// quarantined is set while only a quarantine stands between the command and its end, and
	// liftsBy once its node is known to be about to lift that.
	quarantined bool
	liftsBy     time.Time
}

func newFollower(t *session.Thread, sent Posted, in answers, untilQuiet bool) *follower {
	start := sent.Before
	if sent.isRetry() {
		start = contracts.Thread{}
	}
	start.Child = t.Child
	f := &follower{Thread: t, sent: sent, untilQuiet: untilQuiet, scope: session.SubtreeOf(start), seq: start.Seq}
	f.outcome = sent.outcome
	f.outcome.Message = sent.Receipt.Message
	f.terminal = &terminal{
		Thread: t, answers: in, scope: f.scope, teller: story.Conversation(t.Out, t.Err, t.Child),
		own: map[string]bool{}, ownsAll: !sent.isMessage(), reasons: map[string]string{},
	}
	for _, r := range start.Requests {
		if r.State == contracts.StatePending && f.scope.Has(r.Child) {
			f.terminal.pending = append(f.terminal.pending, r)
		}
	}
	if t.JSON && untilQuiet {
		f.account = accountFrom(start, !sent.isMessage())
	}
	return f
}

// follow returns nil if the work completed, and ctx's error if ctx ends first.
func (f *follower) follow(ctx context.Context) error {
	switch receipt := f.sent.Receipt; {
	case ctx.Err() != nil:
		return ctx.Err()
	case !f.sent.isMessage():
	case f.JSON:
		if err := f.WriteJSON(receipt); err != nil {
			return err
		}
	case receipt.Run == "":
		f.Note("Message %s is queued, and waits for its turn.", receipt.Message)
	}
	ExplainPause(f.Thread, f.sent)
	defer f.terminal.close()
	if err := f.loop(ctx); err != nil {
		return err
	}
	f.terminal.leaveOpen()
	if f.untilQuiet {
		return quietVerdict(f.Thread, f.outcome)
	}
	return verdict(f.Thread, f.outcome.Progress)
}

// loop returns nil once there is nothing left to wait for.
func (f *follower) loop(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if !f.sent.isMessage() && f.isOver(ctx) { // A thread that was picked up may be blocked already.
		return nil
	}
	steps, failed := f.steps(ctx)
	absences := make(chan string)
	go watchAbsences(ctx, f.Client, f.Thread, func(remark string) { send(ctx, absences, remark) })
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for {
		// Requests from before the present may have been settled since.
		if f.seq >= max(f.sent.Before.Seq, f.sent.Receipt.Seq) {
			if err := f.terminal.askPending(ctx); err != nil {
				return err
			}
			f.explainWait()
		}
		var lines <-chan input.Line
		remarks := absences
		if f.terminal.asking != nil {
			lines, remarks = f.terminal.answers.Lines, nil
		}
		select {
		case step := <-steps:
			f.outcome = step.Outcome
			f.show(step.Event)
			f.take(step.Event)
			if f.isOver(ctx) {
				return nil
			}
		case line, ok := <-lines:
			if err := f.terminal.hear(ctx, line, ok); err != nil {
				return err
			}
		case remark := <-remarks:
			f.terminal.remark("%s", remark)
		case <-tick.C:
			f.terminal.retryPostponed()
			if f.quarantined && f.isOver(ctx) {
				return nil
			}
			if f.Local != nil && f.Local.Gone() { // A watch would wait for it for ever.
				return exit.Unreachablef("Belay has shut down").
					Try("%s tells how far the run got.", f.Suggest("show %s", f.Name))
			}
		case err := <-failed:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// steps passes the events on through a channel, until one error or the end of ctx.
func (f *follower) steps(ctx context.Context) (<-chan client.Step, <-chan error) {
	steps, failed := make(chan client.Step), make(chan error, 1)
	all := f.Client.Follow(ctx, f.Name, f.sent.query(), f.seq)
	go func() {
		for step, err := range all {
			if err != nil {
				failed <- err
				return
			}
			send(ctx, steps, step)
		}
	}()
	return steps, failed
}

// send gives up when ctx ends.
func send[T any](ctx context.Context, to chan<- T, value T) {
	select {
	case to <- value:
	case <-ctx.Done():
	}
}

// show leaves out the replies to other messages, as stdout is for the reply to this one and its wake-ups.
func (f *follower) show(e contracts.Event) {
	if !f.scope.Takes(e) {
		return
	}
	f.terminal.track(e)
	_, isText := e.Data.(*contracts.AgentText)
	if f.JSON || !isText || e.Child != f.Child || e.Run != "" && f.outcome.Owns(e) {
		f.terminal.show(e)
	}
}

// take accounts for an event. A request belongs to the run that raised it, whenever it is settled.
func (f *follower) take(e contracts.Event) {
	ours := f.outcome.Owns(e)
	switch data := e.Data.(type) {
	case *contracts.RequestRaised:
		f.terminal.own[data.ID] = ours
	case *contracts.RequestRepeated:
		if ours && data.Wait != 0 {
			f.terminal.adopt(data.Request)
		}
	case *contracts.RequestSettled:
		ours = f.terminal.owns(data.Request)
		delete(f.terminal.own, data.Request)
	default:
	}
	f.seq = e.Seq
	if f.account != nil {
		f.account.see(e, ours)
	}
}

// catchUp takes the events since the follower ended, and shows none. If they cannot be had, the
// account has a run that never ended, and says that it is partial.
func (f *follower) catchUp(ctx context.Context) {
	outcome, err := f.Client.Outcome(ctx, f.Name, f.sent.query())
	if err != nil {
		return
	}
	f.outcome = outcome
	for e, err := range f.History(ctx, f.seq) {
		if err == nil {
			f.take(e)
		}
	}
}

// isOver reports whether the command is to exit after the events that it has taken.
func (f *follower) isOver(ctx context.Context) bool {
	until, awaited := f.outcome.UntilFinished(), &f.outcome.Progress
	if f.untilQuiet {
		until = f.outcome.UntilQuiet()
		if f.outcome.BlockedWakeup != nil {
			awaited = f.outcome.BlockedWakeup
		}
	}
	reached := until != 0 && f.seq >= until && (awaited.Blocked == "" || f.seq >= f.sent.Receipt.Seq)
	// The requests of a paused run can be answered in a quarantine too.
	over := reached && (awaited.Stage != contracts.StagePaused || !f.terminal.hasRequests())
	f.quarantined = over && awaited.Blocked == contracts.BlockQuarantined
	if !f.quarantined {
		f.liftsBy = time.Time{}
		return over
	}
	return !f.mayLift(ctx) && ctx.Err() == nil
}

// mayLift reports whether to wait for a quarantine to lift by itself, as one does a moment
// after its node has restarted. No event says that it will, so dispatch is asked.
func (f *follower) mayLift(ctx context.Context) bool {
	state, err := f.Get(ctx)
	if err == nil && state.LiftsWithinMS == 0 {
		return state.Seq > f.seq // The event that has lifted it may be on its way.
	}
	if err == nil && f.liftsBy.IsZero() {
		f.liftsBy = time.Now().Add(time.Duration(state.LiftsWithinMS) * time.Millisecond)
		f.terminal.remark(
			"The thread is quarantined. Waiting for node %s, which is to show that its earlier agent is dead.",
			state.Node)
	}
	return time.Now().Before(f.liftsBy)
}

// explainWait says what the command waits for while no run of its own is under way.
func (f *follower) explainWait() {
	var why string
	switch o := f.outcome; {
	case f.terminal.asking != nil:
	case !o.ResumesAt.IsZero() && f.seq >= o.Seq: // It comes after the end of the run that met the limit.
		why = describe.UsageLimit(f.Thread, o.ResumesAt)
	case !f.untilQuiet || f.seq < o.FinishedSeq || !o.ResumesAt.IsZero():
	case o.Awaits == contracts.AwaitsChildren:
		why = "The run has ended, but its children are still at work. Ctrl-C stops them all."
	case o.Awaits == contracts.AwaitsBackground:
		commands := contracts.Abridge(inOneLine(o.Background), 200)
		why = "The agent waits for what it runs in the background (" + commands + "). Ctrl-C stops that."
	}
	if why != "" && why != f.explained {
		f.explained = why
		f.terminal.remark("%s", why)
	}
}

// Watch returns `belay watch`.
func Watch(t *session.Thread) *cobra.Command {
	var (
		after uint64
		run   string
		until []string
	)
	cmd := &cobra.Command{
		Use:   "watch THREAD",
		Short: "Show the timeline of a thread and its children, and follow it live",
		Long: `Follow the timeline of a thread and its children, until it is deleted.
--until waits for an event of the thread that is watched, so a task's run.ended does not
end a wait on the root. The exceptions are request.* from anywhere under it, child.* and
result.* when the root is watched, and every event of the run that --run names.`,
		Example:           "  belay watch fix --run r2 --until request.pending,run.ended",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: complete.Args(t, complete.Threads),
		PreRunE:           func(*cobra.Command, []string) error { return checkEventTypes(until) },
		RunE: command.OnThread(t, local.History, func(ctx context.Context, _ []string) error {
			thread, err := t.Get(ctx)
			if err != nil {
				return err
			}
			teller, scope := story.Timeline(t.Out, thread.Child), session.SubtreeOf(thread)
			defer teller.Pause()
			var noting sync.WaitGroup
			defer noting.Wait()
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			noting.Go(func() { watchAbsences(ctx, t.Client, t, t.Remark) })
			for e, err := range t.Live(ctx, after) {
				// A watch that has fallen behind learns of the tombstone only from the refusal.
				endsThere := len(until) == 0 || slices.Contains(until, "thread.deleted")
				if endsThere && exit.RefusedAs(err, contracts.CodeDeleted) {
					return nil
				}
				if err != nil {
					return err
				}
				if !scope.Takes(e) || run != "" && e.Run != run {
					continue
				}
				awaited := slices.Contains(until, string(e.Type)) && (run != "" || concerns(thread.Child, e))
				if err := t.Print(e, func() error { teller.Tell(e); return nil }); err != nil || awaited {
					return err
				}
			}
			if len(until) > 0 { // A script must not take Ctrl-C for the event.
				return ctx.Err()
			}
			return nil
		}),
	}
	cmd.Flags().Uint64Var(&after, "after", 0, "start after this `seq`")
	cmd.Flags().StringVar(&run, "run", "", "take only the events of this `run`")
	cmd.Flags().StringSliceVar(&until, "until", nil, "exit after the first event, past or new, of one of these `types`")
	return command.WithChild(t, cmd)
}

// concerns reports whether an event of a thread, or from under it, can end a wait
// on that thread. A script that waits for run.ended does not mean a task's.
func concerns(child string, e contracts.Event) bool {
	topic, _, _ := strings.Cut(string(e.Type), ".")
	return e.Child == child || topic == "request" || child == "" && (topic == "child" || topic == "result")
}

// checkEventTypes keeps a typo from becoming an endless wait.
func checkEventTypes(types []string) error {
	for _, name := range types {
		var probe contracts.Event
		text, _ := json.Marshal(map[string]string{"type": name})
		if json.Unmarshal(text, &probe) != nil || contracts.TypeOf(probe.Data) == "" {
			return exit.Usagef("%q is no type of event", name).
				Try("Try request.pending, run.ended or stop.settled. `belay events THREAD` shows more.")
		}
	}
	return nil
}

// watchAbsences calls say each time that the thread begins to wait for a node or a pool that
// is not there, or for the store, until ctx ends. No event tells of that, so it asks. It is
// given the client, since t may disconnect before this has returned.
func watchAbsences(ctx context.Context, c *client.Client, t *session.Thread, say func(remark string)) {
	const askEvery = 2 * time.Second
	var told contracts.Absence
	stalled := session.NewStallDetector(c, t.Name)
	for ctx.Err() == nil {
		if remark := stalled.Check(ctx); remark != "" {
			say(remark)
		}
		switch state, err := c.GetChild(ctx, t.Name, t.Child); {
		case err != nil: // Only a remark depends on it.
		case state.WaitsFor == nil:
			told = contracts.Absence{}
		case *state.WaitsFor != told:
			told = *state.WaitsFor
			say(describe.Absence(t, told))
		}
		_ = retry.Pause(ctx, askEvery)
	}
}
