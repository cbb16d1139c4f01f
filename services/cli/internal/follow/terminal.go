package follow

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/describe"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/input"
	"github.com/belay-run/belay/services/cli/internal/screen"
	"github.com/belay-run/belay/services/cli/internal/session"
	"github.com/belay-run/belay/services/cli/internal/story"
)

// onAsk is what becomes of a request that no one is asked about here.
type onAsk string

const (
	askWait onAsk = "wait"
	askDeny onAsk = "deny"
	askFail onAsk = "fail"
)

// answers are the lines that settle requests. Once they have ended, otherwise applies.
type answers struct {
	*input.Answers
	otherwise onAsk
}

// noOneThere is the reason that the model hears under --on-ask deny.
const noOneThere = "This run is unattended, so no one is there to approve or answer. " +
	"Do not ask again: go on without it, or say what you would need."

// terminal shows events, and puts requests to the user one at a time. The two share a screen.
type terminal struct {
	*session.Thread
	teller  *story.Teller
	scope   session.Subtree
	answers answers
	// own says of each open request whether it is part of the message's work. With ownsAll, every one is.
	own     map[string]bool
	ownsAll bool

	// pending are the requests that wait for a person, and asking is the one that the user is being asked about.
	pending []contracts.Request
	asking  *contracts.Request
	// postponed are those to ask about once the command is no longer a background job.
	postponed []contracts.Request
	// foreign are those that were left to others, as no part of the message's work.
	foreign []contracts.Request
	// reasons say why the policy asks, for the open requests where that is not plain.
	reasons map[string]string
	// withheld are the events that came while the prompt was up. To show them
	// then would let the agent put words between a request and its answer.
	withheld []contracts.Event
}

func (t *terminal) owns(request string) bool { return t.ownsAll || t.own[request] }

func (t *terminal) hasRequests() bool { return t.asking != nil || len(t.pending)+len(t.postponed) > 0 }

func (t *terminal) show(e contracts.Event) {
	switch {
	case t.asking != nil && t.answers.Typed:
		t.withheld = append(t.withheld, e)
	case t.JSON:
		_ = t.WriteJSON(e)
	default:
		t.teller.Tell(e)
	}
}

// remark puts a note between the events.
func (t *terminal) remark(format string, args ...any) {
	t.teller.Pause()
	t.Note(format, args...)
}

func (t *terminal) close() {
	t.closePrompt()
	t.teller.Pause()
}

// leaveOpen refers to the requests that outlast the work, as that of a dev server for a host can.
func (t *terminal) leaveOpen() {
	open := t.pending
	if t.asking != nil && t.answers.Typed {
		open = append([]contracts.Request{*t.asking}, open...)
	}
	t.close()
	for _, r := range open {
		t.Note("%s (%s) is still open. To answer it: %s.", r.ID, story.Brief(r.Ask), describe.WaysToAnswer(t.Thread, r.Ask))
	}
}

// track keeps the list of pending requests.
func (t *terminal) track(e contracts.Event) {
	switch d := e.Data.(type) {
	case *contracts.RequestPending:
		t.pending = append(t.pending, contracts.Request{Ask: d.Ask, Child: e.Child, Prefix: d.Prefix})
		t.reasons[d.ID] = d.Reason
	case *contracts.RequestSettled:
		settled := func(r contracts.Request) bool { return r.ID == d.Request }
		t.pending, t.postponed = slices.DeleteFunc(t.pending, settled), slices.DeleteFunc(t.postponed, settled)
		t.foreign = slices.DeleteFunc(t.foreign, settled)
		delete(t.reasons, d.Request)
		if t.asking != nil && settled(*t.asking) {
			t.answers.Interrupt()
			t.closePrompt()
		}
	default:
	}
}

// adopt makes an open request part of the message's work. One for a host outlasts the run that
// raised it, and a later run can come to wait for it.
func (t *terminal) adopt(request string) {
	t.own[request] = true
	if i := slices.IndexFunc(t.foreign, func(r contracts.Request) bool { return r.ID == request }); i >= 0 {
		t.pending = append(t.pending, t.foreign[i])
		t.foreign = slices.Delete(t.foreign, i, i+1)
	}
}

func (t *terminal) retryPostponed() {
	if len(t.postponed) > 0 && !t.answers.Away() {
		t.pending, t.postponed = append(t.postponed, t.pending...), nil
	}
}

// askPending goes through the pending requests until a prompt is up.
func (t *terminal) askPending(ctx context.Context) (err error) {
	for err == nil && t.asking == nil && len(t.pending) > 0 {
		err = t.ask(ctx)
	}
	return err
}

// ask shows the first pending request, and puts the prompt up if it can be answered here.
func (t *terminal) ask(ctx context.Context) error {
	r := t.pending[0]
	t.pending = t.pending[1:]
	r.Action = t.WholeAction(ctx, r.Action)
	t.teller.Pause()
	if !t.JSON {
		needs := "answer"
		if r.Kind == contracts.KindApproval {
			needs = "approval"
		}
		t.Err.Println(screen.Yellow, fmt.Sprintf("%s needs your %s%s:", r.ID, needs, t.scope.Cast.Asker(r.Child)))
		story.Ask(t.Err, r.Ask)
		if reason := t.reasons[r.ID]; reason != "" {
			t.Err.Println(screen.Plain, "  why it is asked: "+screen.Line(reason))
		}
	}
	switch in := t.answers; {
	// Piped answers were written for this message's runs, and for no one else's.
	case in.Ended, !in.Typed && !t.owns(r.ID):
		return t.leave(ctx, r)
	case in.Away():
		t.postponed = append(t.postponed, r)
		t.refer(r.Ask)
	default:
		in.Listen()
		t.asking = &r
		if in.Typed {
			if r.Kind == contracts.KindApproval {
				showChoices(t.Err, r)
			}
			t.prompt()
		} else if in.otherwise != askDeny && in.otherwise != askFail {
			t.refer(r.Ask)
		}
	}
	return nil
}

// leave deals with a request that no one answers here. --on-ask does not decide for other people.
func (t *terminal) leave(ctx context.Context, r contracts.Request) error {
	switch request := r.Ask; {
	case !t.owns(request.ID):
		t.foreign = append(t.foreign, r)
	case t.answers.otherwise == askDeny:
		return t.reply(ctx, &contracts.Answer{Request: request.ID, Decision: contracts.Deny, Reason: noOneThere})
	case t.answers.otherwise == askFail:
		what := screen.Line(story.Brief(request))
		return exit.Fail(exit.Unanswered, "unanswered", "no one is there to answer %s (%s)", request.ID, what).
			Try("Give the policy a rule for it, or give --on-ask deny or wait.")
	}
	t.refer(r.Ask)
	return nil
}

func (t *terminal) reply(ctx context.Context, answer *contracts.Answer) error {
	if _, err := t.Issue(ctx, answer); !exit.RefusedAs(err, contracts.CodeAlreadySettled) {
		return err
	}
	t.Note("Your answer came too late for %s.", answer.Request)
	return nil
}

func (t *terminal) prompt() {
	if t.asking.Kind != contracts.KindApproval {
		fmt.Fprintf(t.Err, "Answer %s: ", t.asking.ID)
		return
	}
	size := ""
	if lines := strings.Count(strings.TrimSuffix(t.asking.Command, "\n"), "\n") + 1; lines > 1 {
		size = fmt.Sprintf(", all %d lines", lines) // The first may have scrolled away.
	}
	fmt.Fprintf(t.Err, "Allow %s%s? [%s] ", t.asking.ID, size, keys(*t.asking))
}

func (t *terminal) refer(request contracts.Ask) {
	t.Note("To answer from elsewhere: %s.", describe.WaysToAnswer(t.Thread, request))
}

// hear takes a line, or with ok unset, the end of the lines.
func (t *terminal) hear(ctx context.Context, l input.Line, ok bool) error {
	request, typed := *t.asking, t.answers.Typed
	answer, problem := answerIn(request, l.Text)
	switch {
	case !ok || t.answers.Ended:
		t.answers.Ended = true
		t.closePrompt()
		t.Note("There is no answer here for %s.", request.ID)
		return t.leave(ctx, request)
	case typed && l.Read.Before(t.answers.Since): // It was typed before the request was shown.
	case typed && (l.Text == "" || l.Read.Before(t.answers.Settled)):
		t.prompt()
	case problem != nil:
		t.Note("%v.", problem)
		if typed {
			t.prompt()
		}
	default:
		t.resume()
		return t.reply(ctx, answer)
	}
	return nil
}

// closePrompt takes down a prompt that got no answer.
func (t *terminal) closePrompt() {
	if t.asking != nil && t.answers.Typed {
		fmt.Fprintln(t.Err)
	}
	t.resume()
}

func (t *terminal) resume() {
	withheld := t.withheld
	t.asking, t.withheld = nil, nil
	for _, e := range withheld {
		t.show(e)
	}
}
