package cli

import (
	"context"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/story"
)

// follower streams a thread until one message has met its fate, or until its aftermath is over too.
type follower struct {
	*app
	progress
	sent    posted
	thread  string
	scope   subtree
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
func (a *app) newFollower(sent posted, answers *answers, aftermath *aftermath) *follower {
	before := sent.start()
	before.Child = a.header.Child
	f := &follower{
		app: a, progress: progressOf(before, sent.receipt, aftermath), sent: sent, thread: sent.thread,
		scope: subtreeOf(before), answers: answers, teller: story.Conversation(a.out, a.err, before.Child),
	}
	f.reprieve = reprieve{
		get: func(ctx context.Context) (contracts.Thread, error) {
			return a.client.GetChild(ctx, f.thread, before.Child)
		},
		begin: func(node string) {
			f.teller.Pause()
			f.note("The thread is quarantined. Waiting for node %s, which is to show that its earlier agent is dead.", node)
		},
	}
	if a.json && aftermath != nil {
		f.account = accountFrom(before, !sent.isMessage())
	}
	for _, r := range before.Requests {
		if r.State == contracts.StatePending && f.scope.has(r.Child) {
			f.pending = append(f.pending, r)
		}
	}
	return f
}

// follow returns nil if the message's run completed, after any pauses, and ctx's error if ctx ends first.
func (f *follower) follow(ctx context.Context) error {
	defer f.teller.Pause()
	switch receipt := f.sent.receipt; {
	case ctx.Err() != nil:
		return ctx.Err()
	case !f.sent.isMessage():
	case f.json:
		if err := writeJSON(f.out, receipt); err != nil {
			return err
		}
	case receipt.Run == "":
		f.note("Message %s is queued, and waits for its turn.", receipt.Message)
	}
	f.explainPause(f.sent)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return f.loop(ctx, max(f.sent.before.Seq, f.sent.receipt.Seq))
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
	}(f.live(ctx, f.thread, f.seq))

	// A local deployment can end under us, and a watch would wait for it for ever.
	health := time.NewTicker(time.Second)
	defer health.Stop()
	absences := f.absences(ctx, f.thread)
	for {
		for f.seq >= present && f.asking == nil && len(f.pending) > 0 {
			if err := f.ask(ctx); err != nil {
				return err
			}
		}
		if f.seq >= present && f.asking == nil {
			f.explainStay()
		}
		var lines <-chan line
		remarks := absences
		if f.asking != nil {
			lines, remarks = f.answers.lines, nil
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
				f.note("%s", remark)
			}
		case <-health.C:
			if len(f.postponed) > 0 && !f.answers.away() {
				f.pending, f.postponed = append(f.postponed, f.pending...), nil
			}
			if f.blocked && f.ends(ctx, true) {
				f.closePrompt()
				return f.exit()
			}
			if f.visit != nil && f.visit.Gone() {
				f.closePrompt()
				return fail(exitUnreachable, "unreachable", "Belay has shut down").try("%s tells how far the run got.", f.belay("show %s", f.thread))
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
	if f.scope.takes(e) {
		if f.track(e); f.json || !f.repliesToAnother(e) {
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
	for e, err := range f.history(ctx, f.thread, f.seq) {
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
		why = f.resting(f.thread, m.root.resumesAt)
	case m == nil && !f.fate.resumesAt.IsZero():
		why = f.resting(f.thread, f.fate.resumesAt)
	case !f.lingers():
	case m.cast.AtWork():
		why = "The run has ended, but its children are still at work. Ctrl-C stops them all."
	case len(m.share.background) > 0 && len(m.wakeups) == 0:
		why = "The agent waits for what it runs in the background (" + contracts.Abridge(brief(m.share.background), 200) + "). Ctrl-C stops that."
	}
	if why != "" && why != f.staysFor {
		f.staysFor = why
		f.teller.Pause()
		f.note("%s", why)
	}
}

func (f *follower) exit() error {
	if err := f.verdict(f.thread, &f.fate); err != nil || f.aftermath == nil {
		return err
	}
	return f.lastWord(f.thread, f.aftermath)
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
			f.answers.interrupt()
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
	case f.asking != nil && f.answers.typed:
		f.withheld = append(f.withheld, e)
	case f.json:
		_ = writeJSON(f.out, e)
	default:
		f.teller.Tell(e)
	}
}
