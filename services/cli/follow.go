package cli

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/story"
)

// follower streams a thread until one message has met its fate, or until its aftermath is over too.
type follower struct {
	*app
	thread string
	scope  subtree
	fate   fate
	// aftermath is nil unless the follower stays for it, and staying is set once the user knows.
	aftermath *aftermath
	staying   bool
	teller    *story.Teller
	// answers is nil if the user is not to be asked.
	answers *answers

	// pending are the requests that wait for a person, and asking is the one of
	// them that the user is being asked about.
	pending []contracts.Request
	asking  *contracts.Request
	// withheld are the events that came while the prompt was up. To show them
	// then would let the agent put words between a request and its answer.
	withheld []contracts.Event
}

// follow returns nil if the message's run completed, after any pauses, and ctx's error if ctx ends first.
func (a *app) follow(ctx context.Context, sent posted, answers *answers, aftermath *aftermath) error {
	before, receipt := sent.start(), sent.receipt
	before.Child = a.header.Child
	f := &follower{
		app: a, thread: sent.thread, scope: subtreeOf(before), fate: fateFrom(before), aftermath: aftermath,
		answers: answers, teller: story.Conversation(a.out, a.err, before.Child),
	}
	f.fate.message, f.fate.accepted = receipt.Message, receipt.Seq
	for _, r := range before.Requests {
		if r.State == contracts.StatePending && f.scope.has(r.Child) {
			f.pending = append(f.pending, r)
		}
	}
	defer f.teller.Pause()
	switch {
	case !sent.isMessage() && before.Run == "" && before.Status != contracts.StatusPaused: // Only children are left.
		f.fate.end, f.fate.delivered, f.staying = &contracts.RunEnded{Outcome: contracts.RunCompleted}, true, true
	case !sent.isMessage():
		f.fate.run, f.fate.paused, f.fate.delivered = cmp.Or(before.Run, before.LastRun), before.Run == "", true
	case a.json:
		if err := writeJSON(a.out, receipt); err != nil {
			return err
		}
	case receipt.Run == "":
		a.note("Message %s is queued, and waits for its turn.", receipt.Message)
	}
	a.explainPause(sent)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return f.loop(ctx, before.Seq, max(sent.before.Seq, receipt.Seq))
}

// loop takes the events after a seq. It asks nothing before the event present,
// since older requests may have been settled.
func (f *follower) loop(ctx context.Context, after, present uint64) error {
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
	}(f.live(ctx, f.thread, after))

	// A local deployment can end under us, and a watch would wait for it for ever.
	health := time.NewTicker(time.Second)
	defer health.Stop()
	absences := f.absences(ctx, f.thread)
	for {
		for after >= present && f.asking == nil && len(f.pending) > 0 {
			f.ask(ctx)
		}
		var lines <-chan line
		remarks := absences
		if f.asking != nil {
			lines, remarks = f.answers.lines, nil
		}
		select {
		case e := <-events:
			after = e.Seq
			if over := f.see(e); over {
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
	over = f.fate.see(e)
	if f.aftermath == nil {
		return over
	}
	f.aftermath.see(e)
	// A message that never ran has no aftermath, and after a restart it is another's.
	if end := f.fate.end; end == nil || end.Outcome == contracts.RunRestarted {
		return over
	}
	if f.aftermath.over() {
		return true
	}
	if !f.staying && f.aftermath.stop == nil && f.aftermath.cast.AtWork() && f.asking == nil {
		f.staying = true
		f.teller.Pause()
		f.note("The run has ended, but its children are still at work. Ctrl-C stops them all.")
	}
	return false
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
		f.pending = slices.DeleteFunc(f.pending, func(r contracts.Request) bool { return r.ID == d.Request })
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
	ours := e.Run != "" && (e.Run == f.fate.run || f.aftermath != nil && f.aftermath.wakes(e.Run))
	return isText && e.Child == f.fate.child && !ours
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
