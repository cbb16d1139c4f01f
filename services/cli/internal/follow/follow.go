// Package follow streams a thread until a message has had all its effects: `belay run`, `belay watch` and --wait.
package follow

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/describe"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/input"
	"github.com/belay-run/belay/services/cli/internal/session"
	"github.com/belay-run/belay/services/cli/internal/story"
)

// Posted is a message that was accepted.
type Posted struct {
	Receipt contracts.Receipt
	// Before is the thread just before, or the zero value if it is new.
	Before contracts.Thread
}

// isMessage is false if nothing was sent, and the thread was only picked up.
func (p Posted) isMessage() bool { return p.Receipt.Message != "" }

// start is the state from which the message's story is told.
func (p Posted) start() contracts.Thread {
	if p.isMessage() && p.Receipt.Seq <= p.Before.Seq { // It was a retry, so its story lies in the past.
		return contracts.Thread{}
	}
	return p.Before
}

// ExplainPause says why a message to a paused thread has not started.
func ExplainPause(t *session.Thread, sent Posted) {
	if sent.isMessage() && sent.Receipt.Run == "" && sent.Before.Status == contracts.StatusPaused && sent.Receipt.Seq > sent.Before.Seq {
		t.Note("The thread is paused, so the message waits until its requests are settled. %s has them, and %s cancels them and starts it.",
			t.Suggest("show %s", t.Name), t.Suggest("queue promote %s %s", t.Args(), sent.Receipt.Message))
	}
}

// Await is --wait: it streams the reply to a message, and returns as its run ends.
func Await(ctx context.Context, t *session.Thread, sent Posted) error {
	err := newFollower(t, sent, &answers{Answers: &input.Answers{Ended: true}}, nil).follow(ctx)
	if errors.Is(err, context.Canceled) {
		return exit.Explain(err).Try("The thread goes on. %s ends it.", t.Suggest("stop %s", t.Args()))
	}
	return err
}

// follower streams a thread until one message has met its fate, or until its aftermath is over too.
type follower struct {
	*session.Thread
	progress
	sent    Posted
	scope   session.Subtree
	teller  *story.Teller
	answers *answers
	// staysFor is the last reason to stay that the user was given.
	staysFor string
	// blocked is set while only a quarantine stands between the command and its end.
	blocked  bool
	reprieve reprieve

	// pending are the requests that wait for a person, and asking is the one of
	// them that the user is being asked about.
	pending []contracts.Request
	asking  *contracts.Request
	// postponed are those to ask about once the terminal is ours again.
	postponed []contracts.Request
	// withheld are the events that came while the prompt was up. To show them
	// then would let the agent put words between a request and its answer.
	withheld []contracts.Event
}

// newFollower returns one that stays for the aftermath, unless that is nil.
func newFollower(t *session.Thread, sent Posted, answers *answers, aftermath *aftermath) *follower {
	before := sent.start()
	before.Child = t.Child
	f := &follower{
		Thread: t, progress: progressOf(before, sent.Receipt, aftermath), sent: sent,
		scope: session.SubtreeOf(before), answers: answers, teller: story.Conversation(t.Out, t.Err, before.Child),
	}
	f.reprieve = reprieve{
		get: func(ctx context.Context) (contracts.Thread, error) {
			return t.Client.GetChild(ctx, f.Name, before.Child)
		},
		begin: func(node string) {
			f.teller.Pause()
			f.Note("The thread is quarantined. Waiting for node %s, which is to show that its earlier agent is dead.", node)
		},
	}
	if t.JSON && aftermath != nil {
		f.account = accountFrom(before, !sent.isMessage())
	}
	for _, r := range before.Requests {
		if r.State == contracts.StatePending && f.scope.Has(r.Child) {
			f.pending = append(f.pending, r)
		}
	}
	return f
}

// follow returns nil if the message's run completed, after any pauses, and ctx's error if ctx ends first.
func (f *follower) follow(ctx context.Context) error {
	defer f.teller.Pause()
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
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return f.loop(ctx, max(f.sent.Before.Seq, f.sent.Receipt.Seq))
}

// loop takes the events. It asks nothing before the event present, since older
// requests may have been settled.
func (f *follower) loop(ctx context.Context, present uint64) error {
	events, failed := make(chan contracts.Event), make(chan error, 1)
	go func(watch func(func(contracts.Event, error) bool)) {
		for e, err := range watch {
			if err != nil {
				failed <- err
				return
			}
			select {
			case events <- e:
			case <-ctx.Done():
			}
		}
	}(f.Live(ctx, f.seq))

	// A local deployment can end under us, and a watch would wait for it for ever.
	health := time.NewTicker(time.Second)
	defer health.Stop()
	absences := absences(ctx, f.Thread)
	for {
		for f.seq >= present && f.asking == nil && len(f.pending) > 0 {
			if err := f.ask(ctx); err != nil {
				return err
			}
		}
		if f.seq >= present && f.asking == nil {
			f.explainStay()
		}
		var lines <-chan input.Line
		remarks := absences
		if f.asking != nil {
			lines, remarks = f.answers.Lines, nil
		}
		select {
		case e := <-events:
			if over := f.see(e); f.ends(ctx, over) {
				f.closePrompt()
				return f.exit()
			}
		case l, ok := <-lines:
			if err := f.hear(ctx, l, ok); err != nil {
				return err
			}
		case remark, ok := <-remarks:
			if ok {
				f.teller.Pause()
				f.Note("%s", remark)
			}
		case <-health.C:
			if len(f.postponed) > 0 && !f.answers.Away() {
				f.pending, f.postponed = append(f.postponed, f.pending...), nil
			}
			if f.blocked && f.ends(ctx, true) {
				f.closePrompt()
				return f.exit()
			}
			if f.Local != nil && f.Local.Gone() {
				f.closePrompt()
				return exit.Fail(exit.Unreachable, "unreachable", "Belay has shut down").Try("%s tells how far the run got.", f.Suggest("show %s", f.Name))
			}
		case err := <-failed:
			f.closePrompt()
			return err
		case <-ctx.Done():
			f.closePrompt()
			return ctx.Err()
		}
	}
}

func (f *follower) see(e contracts.Event) (over bool) {
	if f.scope.Takes(e) {
		if f.track(e); f.JSON || !f.repliesToAnother(e) {
			f.tell(e)
		}
	}
	return f.advance(e)
}

// ends reports whether the command is to exit, given whether the events leave nothing to wait for.
func (f *follower) ends(ctx context.Context, over bool) bool {
	// A run that has paused has all its answers, and cannot go on.
	answered := f.fate.paused && f.asking == nil && len(f.pending)+len(f.postponed) == 0
	if f.blocked = (over || answered) && f.quarantined(); f.blocked {
		return !f.reprieve.lasts(ctx, f.seq) && ctx.Err() == nil
	}
	f.reprieve.until = time.Time{}
	return over
}

// catchUp takes the events since the follower ended, and shows none.
func (f *follower) catchUp(ctx context.Context) {
	for e, err := range f.History(ctx, f.seq) {
		if err == nil { // Otherwise the account has a run that never ended, and says that it is partial.
			f.advance(e)
		}
	}
}

// explainStay says what the command waits for while no run of its own is under way.
func (f *follower) explainStay() {
	var why string
	switch m := f.aftermath; {
	case m != nil && m.stop != nil:
	case m != nil && !m.root.resumesAt.IsZero():
		why = describe.UsageLimit(f.Thread, m.root.resumesAt)
	case m == nil && !f.fate.resumesAt.IsZero():
		why = describe.UsageLimit(f.Thread, f.fate.resumesAt)
	case !f.lingers():
	case m.cast.AtWork():
		why = "The run has ended, but its children are still at work. Ctrl-C stops them all."
	case len(m.share.background) > 0 && len(m.wakeups) == 0:
		why = "The agent waits for what it runs in the background (" + contracts.Abridge(brief(m.share.background), 200) + "). Ctrl-C stops that."
	}
	if why != "" && why != f.staysFor {
		f.staysFor = why
		f.teller.Pause()
		f.Note("%s", why)
	}
}

func (f *follower) exit() error {
	if err := verdict(f.Thread, &f.fate); err != nil || f.aftermath == nil {
		return err
	}
	return lastWord(f.Thread, f.aftermath)
}

// track keeps the list of pending requests.
func (f *follower) track(e contracts.Event) {
	switch d := e.Data.(type) {
	case *contracts.RequestPending:
		f.pending = append(f.pending, contracts.Request{Ask: d.Ask, Child: e.Child})
	case *contracts.RequestSettled:
		settled := func(r contracts.Request) bool { return r.ID == d.Request }
		f.pending, f.postponed = slices.DeleteFunc(f.pending, settled), slices.DeleteFunc(f.postponed, settled)
		if f.asking != nil && f.asking.ID == d.Request {
			f.answers.Interrupt()
			f.closePrompt()
		}
	default:
	}
}

// repliesToAnother picks the text that does not belong on stdout, which is for
// the reply to this message and to its wake-ups alone.
func (f *follower) repliesToAnother(e contracts.Event) bool {
	_, isText := e.Data.(*contracts.AgentText)
	return isText && e.Child == f.fate.child && !f.owns(e.Run)
}

func (f *follower) tell(e contracts.Event) {
	switch {
	case f.asking != nil && f.answers.Typed:
		f.withheld = append(f.withheld, e)
	case f.JSON:
		_ = f.WriteJSON(e)
	default:
		f.teller.Tell(e)
	}
}
