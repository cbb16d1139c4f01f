package cli

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/story"
)

// follower streams a thread until one message has met its fate.
type follower struct {
	*app
	thread string
	fate   fate
	teller *story.Teller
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
func (a *app) follow(ctx context.Context, sent posted, answers *answers) error {
	before, receipt := sent.before, sent.receipt
	if sent.isMessage() && receipt.Seq <= before.Seq { // It was a retry, so its story lies in the past.
		before = contracts.Thread{}
	}
	f := &follower{
		app: a, thread: sent.thread, answers: answers, teller: story.Conversation(a.out, a.err),
		fate: fate{
			message: receipt.Message, accepted: receipt.Seq, left: leftoversOf(before.Requests),
			held: before.Held, quarantined: before.Status == contracts.StatusQuarantined,
		},
		pending: slices.DeleteFunc(before.Requests, func(r contracts.Request) bool { return r.State != contracts.StatePending }),
	}
	defer f.teller.Pause()
	switch {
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
	}(f.client.Watch(ctx, f.thread, after))

	// A local deployment can end under us, and a watch would wait for it for ever.
	health := time.NewTicker(time.Second)
	defer health.Stop()
	for {
		for after >= present && f.asking == nil && len(f.pending) > 0 {
			f.ask(ctx)
		}
		var lines <-chan line
		if f.asking != nil {
			lines = f.answers.lines
		}
		select {
		case e := <-events:
			after = e.Seq
			if over := f.see(e); over {
				f.closePrompt()
				return f.verdict(f.thread, &f.fate)
			}
		case l, ok := <-lines:
			if err := f.hear(ctx, l, ok); err != nil {
				return err
			}
		case <-health.C:
			if f.visit != nil && f.visit.Gone() {
				f.closePrompt()
				return fail(exitUnreachable, "unreachable", "Belay has shut down").try("%s tells how far the run got.", f.belay("show %s", f.thread))
			}
		case err := <-failed:
			return err
		case <-ctx.Done():
			f.closePrompt()
			return ctx.Err()
		}
	}
}

func (f *follower) see(e contracts.Event) (over bool) {
	switch d := e.Data.(type) {
	case *contracts.RequestPending:
		f.pending = append(f.pending, contracts.Request{Ask: d.Ask})
	case *contracts.RequestSettled:
		f.pending = slices.DeleteFunc(f.pending, func(r contracts.Request) bool { return r.ID == d.Request })
		if f.asking != nil && f.asking.ID == d.Request {
			f.answers.interrupt()
			f.closePrompt()
		}
	default:
	}
	over = f.fate.see(e)
	f.tell(e)
	return over
}

func (f *follower) tell(e contracts.Event) {
	_, isText := e.Data.(*contracts.AgentText)
	switch {
	case f.asking != nil && f.answers.typed:
		f.withheld = append(f.withheld, e)
	case f.json:
		_ = writeJSON(f.out, e)
	case isText && e.Run != f.fate.run: // Stdout is for the reply to this message alone.
	default:
		f.teller.Tell(e)
	}
}
